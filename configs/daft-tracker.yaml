# The default model. It trains on every recording; set data.validation_fraction to hold some out.
model:
  family: tracker
  width: 16
  multipliers: [1, 2, 3, 6, 8]
  simplify: true
data:
  size: [128, 128]
  view: tongue
  margin: 1.1
  band_px: 3.75
  # The release test set, which is excluded from training.
  test_folders: ["UTI_test_set_00[2468]", "UTI_test_set_01[046]", "UTI_test_set_02[024]", GP3002,
    GP6002, M03_10mlThin_03, P10_100mlSpark, coal_stone_rope_show_owe]
  validation_fraction: 0
  passes_per_epoch: 8
augment:
  brightness: 0.3
  contrast: 0.3
  rotation_degrees: 17
  flip_horizontal: 0.1
  zoom: 0.42
  stretch: 0.12
  shift: 0.18
  elastic: 0.04
  gamma: 0.6
  uneven_gain: 0.7
  speckle: 0.25
  blur: 0.8
  shadow: 0.4
  clutter: 0.3
  surround: 0.2
  no_tongue: 0.09
optimizer:
  name: muon
  learning_rate: 0.007
  schedule: cosine
  weight_decay: 0.6
loss:
  mask: 160
epochs: 24
patience: null
