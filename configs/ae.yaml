base: dae
model:
  speckle: 0
