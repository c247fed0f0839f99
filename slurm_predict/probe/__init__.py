"""A short, harmless trial of the real job."""
