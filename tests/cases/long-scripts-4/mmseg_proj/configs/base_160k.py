optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=6e-5))
train_cfg = dict(type='IterBasedTrainLoop', max_iters=160000, val_interval=16000)
train_dataloader = dict(batch_size=4, sampler=dict(type='InfiniteSampler', shuffle=True))
val_dataloader = dict(batch_size=1)
