"""Code that runs in the user's Python (3.9 and later) and imports nothing of spredict."""
