defaults:
  - _self_
  - data: isic
  - model: resnet
  - trainer: gpu
  - experiment: null
seed: 7
tags: [dev]
