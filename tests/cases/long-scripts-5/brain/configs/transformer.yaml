_base_: base.yaml
model:
  name: swin_unetr
train:
  batch_size: 3
  precision: fp16
