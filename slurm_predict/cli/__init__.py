"""The command line: click and printing, nothing else."""
