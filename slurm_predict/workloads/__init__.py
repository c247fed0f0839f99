"""The reference training programs that sweeps run. They need PyTorch and nothing of spredict."""
