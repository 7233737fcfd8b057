base: cae
model:
  family: dct
