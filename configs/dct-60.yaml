base: dct
model:
  code_size: 60
