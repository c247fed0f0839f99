trainer: {max_steps: 40000, precision: bf16-mixed, accumulate_grad_batches: 4}
