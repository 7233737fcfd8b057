base: dcae-paper
model:
  code_size: 60
