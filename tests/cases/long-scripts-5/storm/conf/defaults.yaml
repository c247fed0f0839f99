seed_everything: 7
trainer:
  max_epochs: 20
  min_epochs: 5
  max_steps: -1
  precision: 32-true
  accumulate_grad_batches: 4
  limit_val_batches: 100
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args: {save_dir: logs, name: hail}
model:
  arch: unet3d
data:
  class_path: hail.RadarData
  init_args:
    batch_size: 3
    val_batch_size: 16
