# @package _global_
defaults:
  - override /model: medium
  - override /trainer: mixed
trainer:
  max_epochs: 33
