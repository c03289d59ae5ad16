"""The losses of some batches, and their mean."""

from dataclasses import dataclass, field


@dataclass
class Tally:
    """Keeps each batch's summed loss, so that the mean is the same however a pass was cut up.

    `unit` takes a loss to the units of y. `lr` is the step size at the first batch.
    """

    totals: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    unit: float = 1.0
    lr: float | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    def extend(self, later: Tally) -> None:
        if not self:
            self.unit, self.lr = later.unit, later.lr
        self.totals += later.totals
        self.sizes += later.sizes

    @property
    def first(self) -> float:
        return self.unit * self.totals[0] / (self.sizes[0] or 1)

    @property
    def mean(self) -> float | None:
        """None where no position had a label."""
        size = sum(self.sizes)
        return self.unit * sum(self.totals) / size if size else None

    def mean_of_all(self, rows: str) -> float:
        if (mean := self.mean) is None:
            raise ValueError(f"No position has a label in the {rows} rows: all of y is -100.")
        return mean
