"""Trains a torch module through a skorch net. Knows nothing of estimators or tables."""
