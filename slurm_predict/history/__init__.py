"""From Slurm's accounting to the distribution of a job's runtime."""
