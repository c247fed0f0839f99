_base_: default.yaml
train:
  batch_size: 72
  epochs: 30
  grad_accum_steps: 2
