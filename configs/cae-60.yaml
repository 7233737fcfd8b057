base: cae
model:
  code_size: 60
