"""A grid search in which candidates that differ only in when they stop share one run."""
