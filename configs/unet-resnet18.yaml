# A U-Net whose encoder is a ResNet-18, pretrained on ImageNet.
base: unet
model:
  encoder: resnet18
  width: 16
loss:
  dice: 1
