"""Evidence -> estimate -> limit."""
