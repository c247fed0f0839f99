model: maxvit_tiny_tf_224
batch_size: 256
epochs: 210
warmup_epochs: 20
decay_epochs: 70
grad_accum_steps: 3
model_ema: true
