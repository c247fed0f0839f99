"""Bash, evaluated without running anything. What cannot be known is a value that spreads."""
