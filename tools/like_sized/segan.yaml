# As many parameters as the U-Net, at the same model.width.
base: segan
model:
  multipliers: [3, 5, 10, 20]
