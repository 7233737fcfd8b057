base: dcae
model:
  code_size: 60
