defaults:
  - default
precision: 16-mixed
