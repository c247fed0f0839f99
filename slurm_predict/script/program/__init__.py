"""What a program will train, from its arguments, its configuration and its source."""
