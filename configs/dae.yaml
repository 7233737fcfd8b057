base: dcae-paper
model:
  family: dense-autoencoder
optimizer:
  name: adam
  learning_rate: 0.001
