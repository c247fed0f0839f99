"""`python -m slurm_predict` is `spredict`."""

from slurm_predict.cli.main import main

main()
