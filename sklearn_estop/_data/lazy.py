"""What the split and the checks need to know of data that is read item by item."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Lazy(ABC):
    """A `Dataset`, a stream, or a list that goes through `collate_fn`."""

    @property
    @abstractmethod
    def identities(self) -> np.ndarray:
        """A row of numbers for each item, which its copies share."""

    @abstractmethod
    def as_given(self, rows: np.ndarray | None) -> Any:
        """Return these items, unread, in the form that the user gave."""
