"""Numbers only: fit, calibrate, evaluate."""
