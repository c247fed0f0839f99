defaults:
  - model: small
  - _self_
seed: 0
optim:
  lr: 6.0e-4
  warmup_steps: 700
training:
  batch_size: 12
  max_steps: 100000
  seq_len: ${model.context}
  precision: bf16
evaluation:
  batch_size: 48
  max_steps: 200
