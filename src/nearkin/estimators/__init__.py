"""Thin subclasses of scikit-learn's estimators: the only layer that imports it."""
