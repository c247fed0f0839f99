defaults:
  - _self_
  - model: small
  - trainer: default
  - experiment: null
bs: 16
logger: {tags: []}
data:
  batch_size: ${bs}
