# A U-Net whose encoder is a ResNet-34, pretrained on ImageNet.
base: unet-resnet18
model:
  encoder: resnet34
