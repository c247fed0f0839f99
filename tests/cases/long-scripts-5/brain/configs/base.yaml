loader_defaults: &loader
  num_workers: 8
  pin_memory: true
model:
  name: unet
train:
  <<: *loader
  batch_size: 8
  epochs: 420
  precision: fp32
val:
  <<: *loader
  batch_size: 1
