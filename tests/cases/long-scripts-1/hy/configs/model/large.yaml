_target_: src.models.Classifier
arch: resnet50
lr: 0.1
scheduler:
  warmup_epochs: 5
