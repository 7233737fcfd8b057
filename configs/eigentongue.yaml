base: cae
model:
  family: pca
