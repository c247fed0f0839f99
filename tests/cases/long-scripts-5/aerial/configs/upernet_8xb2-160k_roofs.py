_base_ = ["./_base_/roofs.py", "./_base_/schedule.py"]
model = dict(type="EncoderDecoder", decode_head=dict(type="UPerHead", num_classes=4))
train_dataloader = dict(num_workers=6)
# The file's name is historical.
optim_wrapper = dict(accumulative_counts=2)
train_cfg = dict(val_interval=8000)
