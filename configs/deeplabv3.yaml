base: base
model:
  family: deeplabv3
  multipliers: [1, 2, 4, 8]
  drop_rate: 0.5
