"""Fitting the step model. All of its NumPy, SciPy and XGBoost is here."""
