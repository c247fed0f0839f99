"""The sources of evidence. Each `from_*` module has `estimate(question, target)`."""
