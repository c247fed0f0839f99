train_cfg = dict(by_epoch=True, max_epochs=210, val_interval=10)
auto_scale_lr = dict(base_batch_size=512)
train_dataloader = dict(batch_size=40, num_workers=4)
val_dataloader = dict(batch_size=32)
