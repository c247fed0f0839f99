trainer:
  strategy: ddp
  precision: bf16-mixed
  accumulate_grad_batches: 4
