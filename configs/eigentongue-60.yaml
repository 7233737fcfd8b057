base: eigentongue
model:
  code_size: 60
