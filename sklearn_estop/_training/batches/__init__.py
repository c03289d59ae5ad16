"""Where batches come from: arrays in memory or on disk, items, or a stream."""

from .protocol import Batch, Batches, batch_sizes, in_slices

__all__ = ["Batch", "Batches", "batch_sizes", "in_slices"]
