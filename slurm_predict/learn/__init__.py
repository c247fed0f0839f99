"""Stored evidence -> published models."""
