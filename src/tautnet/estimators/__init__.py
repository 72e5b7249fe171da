"""Estimators for scikit-learn. Nothing else in tautnet imports it."""
