# Fine-tunes the bundled tracker on a small number of labelled frames.
base: daft-tracker
start_from: daft-tracker
data:
  calibration_fraction: 0.1
  passes_per_epoch: 80
optimizer:
  learning_rate: 0.0005
  weight_decay: 0
epochs: 6
