_base_: ../transformer.yaml
model:
  name: vit_base_patch16_224
train:
  epochs: 50
