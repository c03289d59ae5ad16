"""Keeps a run on disk, and lets a later call go on from it."""
