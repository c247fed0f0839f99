defaults:
  - default
strategy: ddp
devices: 2
precision: bf16-mixed
