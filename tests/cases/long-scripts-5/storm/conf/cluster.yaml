trainer:
  devices: 2
  strategy: ddp
  max_epochs: 70   # 120 overfits
  precision: "bf16-mixed"
