"""Model files. Nothing here needs scikit-learn, and nothing in a file is ever run."""
