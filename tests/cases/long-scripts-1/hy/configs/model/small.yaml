_target_: src.models.Classifier
arch: resnet18
lr: 0.1
