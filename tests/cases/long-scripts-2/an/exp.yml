loader: &loader
  batch_size: 256
  num_workers: 8
model:
  name: convnext_small
train:
  <<: *loader
  batch_size: 96
  epochs: 150
  amp: yes
  amp_dtype: bfloat16
val:
  <<: *loader
