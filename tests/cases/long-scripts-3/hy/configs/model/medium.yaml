arch: resnet34
