trainer:
  max_epochs: -1
  max_steps: 1000
  precision: 32-true
  logger:
    class_path: WandbLogger
    init_args: {name: resnet50-baseline}
model:
  class_path: lit.Classifier
  init_args: {backbone: convnext_base, warmup_steps: 500}
data:
  class_path: lit.Data
  init_args: {batch_size: 64}
