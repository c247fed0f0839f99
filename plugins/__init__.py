"""Files that an admin installs into Slurm and systemd."""
