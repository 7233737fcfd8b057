# A plain U-Net with the pipeline and recipe of rda-unet.
base: rda-unet
model:
  family: unet
