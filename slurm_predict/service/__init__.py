"""Site-wide auto-fill: the service behind the Lua plugin, and its guard."""
