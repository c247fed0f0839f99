"""Default settings, sweep plans and tables of facts."""
