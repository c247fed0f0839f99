_target_: lightning.pytorch.Trainer
accelerator: gpu
devices: 1
min_epochs: 2
max_epochs: 20
precision: 16-mixed
accumulate_grad_batches: 1
