epochs: 220
batch: 16
warmup_epochs: 4.0
imgsz: 1024
patience: 0
