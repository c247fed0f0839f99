devices: 1
max_epochs: 1000
precision: 64-true
