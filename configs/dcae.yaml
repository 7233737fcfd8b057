# The bundled denoising autoencoder. Unlike the paper's, its code preserves the tongue's surface.
base: dcae-paper
model:
  family: residual-autoencoder
  width: 48
  code_noise: 0.2
loss:
  edges: 8
