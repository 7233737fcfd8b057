# The residual double attention U-Net with its paper's pipeline and recipe, except for the optimiser.
model:
  family: rda-unet
  width: 16
  multipliers: [1, 2, 4, 8]
  z_score: true
  init_std: 0.4
data:
  size: [96, 96]
  roi: content
  classes: auto
augment:
  deformations: [0.03, 0.03]
  shift: 0.15
  rotation_degrees: 15
  flip_horizontal: 0.5
optimizer:
  # The paper uses `sgd`, whose updates are too small relative to `init_std`, so the network does
  # not learn. See docs/comparisons.md.
  name: adam
  learning_rate: 0.01
  schedule: step
batch_size: 20
epochs: 75
patience: null
