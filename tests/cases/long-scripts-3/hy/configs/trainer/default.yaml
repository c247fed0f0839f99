_target_: lightning.pytorch.trainer.Trainer
min_epochs: 1
max_epochs: 10
precision: 32
