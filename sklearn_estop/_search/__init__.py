"""A grid search in which candidates that differ only in when they stop share one run."""

from .search import EarlyStoppingSearchCV

__all__ = ["EarlyStoppingSearchCV"]
