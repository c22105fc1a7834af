"""What the commands do, from a table to a result. None of it needs scikit-learn."""
