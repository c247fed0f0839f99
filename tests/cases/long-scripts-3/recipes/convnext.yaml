_base_: base.yaml
model:
  name: convnext_small
data:
  val: &loader
    batch_size: 200
    num_workers: 8
  train:
    <<: *loader
    batch_size: 40
train:
  epochs: 70
scheduler: {name: cosine, warmup: {epochs: 5}}
logger: {name: wandb}
