"""Every path and file format."""
