train_cfg = dict(type="IterBasedTrainLoop", max_iters=160000, val_interval=16000)
train_dataloader = dict(batch_size=4, num_workers=4)
val_dataloader = dict(batch_size=1)
