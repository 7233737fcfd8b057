# The network and pipeline of rda-unet-paper, with a recipe that converges well: see docs/comparisons.md.
base: rda-unet-paper
model:
  init_std: null
optimizer:
  name: adam
  learning_rate: 0.003
  schedule: cosine
loss:
  dice: 1
