arch: resnet18
