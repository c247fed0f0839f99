"""Bird call classification."""
