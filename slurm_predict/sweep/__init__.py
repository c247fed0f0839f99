"""Plan -> jobs -> results."""
