"""Judging and choosing settings on held-out rows. Nothing here needs scikit-learn."""
