model:
  name: resnet18
train:
  batch_size: 256
  epochs: 100
  grad_accum_steps: 1
  precision: bf16
test:
  batch_size: 512
