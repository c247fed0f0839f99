defaults:
  - base
  - _self_
data:
  batch_size: 150
  crop_s: 6
