base: ae
model:
  code_size: 60
