# As many parameters as the U-Net at the same model.width, and rates that fit a 12×12 map.
base: deeplabv3
model:
  multipliers: [2, 3, 6, 11]
  atrous_rates: [2, 4, 6]
