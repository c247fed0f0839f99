model: resnet18
batch_size: 16
epochs: 2
