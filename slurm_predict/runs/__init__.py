"""The user's own jobs: noted at submission, recorded while they run, joined with accounting."""
