"""Facts about GPUs, models and data sets, by any of their names."""
