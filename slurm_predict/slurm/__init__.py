"""All contact with Slurm, and the local stand-in for it."""
