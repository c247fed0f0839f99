"""Power, energy and GPU metrics on a node."""
