base: base
model:
  family: sa-unet
  width: 16
  multipliers: [1, 2, 4, 8]
  drop_rate: 0.13
