# An ensemble of four trackers. No trained weights are bundled for it.
base: daft-tracker
model:
  members: 4
seed: 1
