_BASE_: "../Base.yaml"
MODEL:
  WEIGHTS: "detectron2://ImageNetPretrained/MSRA/R-50.pkl"
SOLVER:
  STEPS: (120000, 160000)
  MAX_ITER: 180000
