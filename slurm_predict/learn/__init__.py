"""Training the site's models from stored evidence, publishing them, and testing them on a log."""
