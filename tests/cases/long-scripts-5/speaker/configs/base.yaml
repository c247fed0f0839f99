defaults: [{model: xvector}, _self_]
data: {batch_size: 300, crop_s: 2}
optim: {warmup_steps: 500}
trainer: {devices: 2, max_steps: 90000, precision: 32, val_check_interval: 3000}
