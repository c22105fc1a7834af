"""The model, and its file. Nothing here needs scikit-learn."""
