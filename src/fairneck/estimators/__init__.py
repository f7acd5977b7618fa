"""The scikit-learn estimators, their release noise and their file."""
