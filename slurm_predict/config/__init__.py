"""Validated settings and tables of facts."""
