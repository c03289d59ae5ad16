"""Reads a `Dataset`, a stream or a list of items into batches."""
