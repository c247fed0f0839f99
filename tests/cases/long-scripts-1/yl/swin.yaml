model: swin_tiny
batch_size: 128
epochs: 300
warmup_epochs: 20
