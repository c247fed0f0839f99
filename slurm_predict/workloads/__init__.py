"""The reference training programs that sweeps run.

They need PyTorch, Pillow and Python 3.9, and nothing of spredict, so that any Python can run them:
`python -m slurm_predict.workloads`, or `python PATH/TO/workloads` where spredict is not installed.
"""
