model: resnet34
batch_size: 64
epochs: 40
