# @package _global_
trainer:
  max_epochs: 60
data:
  batch_size: 48
