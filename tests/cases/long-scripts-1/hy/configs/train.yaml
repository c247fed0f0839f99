# @package _global_
defaults:
  - _self_
  - data: cifar
  - model: small
  - trainer: default
  - logger: null
  - experiment: null
  - optional local: default
task_name: train
tags: [dev]
seed: 0
