# As many levels as the U-Net, and so as many parameters.
base: sa-unet
model:
  multipliers: [1, 2, 4, 8, 16]
