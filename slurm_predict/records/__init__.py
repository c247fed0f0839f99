"""Frozen dataclasses: the only things that packages of one layer share."""
