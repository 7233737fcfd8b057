base: dae
model:
  code_size: 60
