"""`spredict submit`: predict, amend the call of sbatch, and make it exactly once."""
