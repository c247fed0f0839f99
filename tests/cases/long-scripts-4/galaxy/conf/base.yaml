seed_everything: 1
trainer:
  max_epochs: 75
  max_steps: -1
  precision: 32-true
  log_every_n_steps: 20
model:
  class_path: zoo.Morphology
  init_args:
    arch: swin_t
    warmup_epochs: 5
data:
  class_path: zoo.Decals
  init_args:
    batch_size: 16
    num_workers: 6
