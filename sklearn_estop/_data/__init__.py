"""Checks, splits and prepares what users pass in. Knows nothing of torch."""
