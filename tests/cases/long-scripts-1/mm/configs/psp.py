_base_ = ['./_base_/data.py', './_base_/schedule.py']
train_dataloader = dict(batch_size=4)
optim_wrapper = dict(accumulative_counts=2)
