_base_ = ["./schedule.py"]
train_cfg = dict(max_iters=80000)
train_dataloader = dict(batch_size=3)
auto_scale_lr = dict(enable=False, base_batch_size=16)
