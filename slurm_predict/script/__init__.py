"""A batch script's text -> what it requests and trains. Nothing in it is ever run."""
