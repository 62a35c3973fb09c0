"""Estimators that follow the conventions of scikit-learn, and their saved form."""
