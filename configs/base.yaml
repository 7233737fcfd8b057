# The DAFT-Net paper's recipe (its sections 3.2 and 3.5). The paper gives no augmentation strengths.
model:
  family: unet
  width: 64
data:
  size: [96, 96]
augment:
  brightness: 0.3
  contrast: 0.3
  saturation: 0.3
  rotation_degrees: 15
  flip_horizontal: 0.5
  # Not in the paper, whose test frames share their speakers and scanner with its training frames.
  zoom: 0.45
  stretch: 0.1
  shift: 0.15
  gamma: 0.6
  uneven_gain: 0.6
  blur: 0.8
optimizer:
  name: adam
  learning_rate: 0.001
loss:
  mutual_information: 0.001
  entropy: 0.001
batch_size: 32
epochs: 100
patience: 20
