"""From an estimate to a time limit: its ceilings, its policy and what protects it."""
