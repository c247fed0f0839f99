# @package _global_
defaults:
  - override /model: large
trainer:
  max_epochs: 75
  accumulate_grad_batches: 2
data:
  batch_size: 64
