"""Trains a module: the loop, its state and its parts. Knows nothing of estimators or tables."""
