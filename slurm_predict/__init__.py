"""Runtime, energy and walltime of Slurm training jobs."""

__version__ = "2.0.0"
