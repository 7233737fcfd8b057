base: base
model:
  family: unet-plus-plus
  width: 32
