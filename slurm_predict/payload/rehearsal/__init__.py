"""Finding a program's total of steps, by interpreting the rest of it from its live call stack."""
