_base_ = ['../_base_/ships.py', '../_base_/schedule_1x.py']
model = dict(type='FasterRCNN', backbone=dict(type='ResNet', depth=50, frozen_stages=1))
max_epochs = 36
train_cfg = dict(max_epochs=max_epochs, val_interval=3)
train_dataloader = dict(batch_size=4)
optim_wrapper = dict(accumulative_counts=2, optimizer=dict(lr=0.01))
