train_dataloader = dict(batch_size=2, num_workers=2, sampler=dict(type="InfiniteSampler"))
val_dataloader = dict(batch_size=1)
test_dataloader = val_dataloader
