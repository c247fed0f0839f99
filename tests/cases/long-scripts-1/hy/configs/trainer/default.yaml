_target_: lightning.pytorch.Trainer
min_epochs: 1
max_epochs: 10
devices: 1
