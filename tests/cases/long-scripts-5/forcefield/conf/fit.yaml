defaults:
  - _self_
  - model: schnet
  - data: small_molecules
  - trainer: single
  - experiment: null
run_name: scratch
frames: 100
