# The denoising convolutional autoencoder with its paper's network and loss.
model:
  family: autoencoder
  code_size: 30
  speckle: 0.3
data:
  size: [50, 60]
  view: tongue
# Not in the paper, which has one speaker. Without it, reconstruction is poor on other scanners.
augment:
  flip_horizontal: 0.5
  rotation_degrees: 22
  zoom: 0.4
  stretch: 0.15
  shift: 0.2
  brightness: 0.5
  gamma: 0.6
  uneven_gain: 0.3
optimizer:
  name: muon
  learning_rate: 0.004
  schedule: cosine
batch_size: 32
epochs: 10
patience: null
