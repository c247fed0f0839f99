"""Runtime, energy and walltime of Slurm training jobs."""

__version__ = "1.0.0"
