base: dcae-paper
model:
  speckle: 0
