_base_ = "common.py"
model = dict(type="TopdownPoseEstimator", backbone=dict(type="HRNet"))
optim_wrapper = dict(type="AmpOptimWrapper", dtype="float16", optimizer=dict(type="Adam", lr=5e-4))
