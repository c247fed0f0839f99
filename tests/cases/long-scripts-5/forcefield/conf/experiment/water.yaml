# @package _global_
defaults:
  - override /model: painn
frames: 44
trainer:
  max_epochs: 650
