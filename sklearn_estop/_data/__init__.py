"""Reads, checks and splits what users pass in. Knows nothing of torch."""
