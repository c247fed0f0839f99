length = 120 * 1000
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=6e-5))
param_scheduler = [dict(type="LinearLR", begin=0, end=1500, by_epoch=False)]
train_cfg = dict(type="IterBasedTrainLoop", max_iters=length, val_interval=16000)
