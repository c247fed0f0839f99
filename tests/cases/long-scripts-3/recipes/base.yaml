model: {name: resnet50, pretrained: true}
train: {epochs: 100, precision: bf16}
