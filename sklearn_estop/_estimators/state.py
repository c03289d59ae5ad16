"""The fitted state: drafted on a copy, adopted all at once, and pickled with a version."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from .._data.preparation import TablePreparation
from .._training.mlp import MLP
from .parameters import check_parameters
from .routed import TakesRoutedParameters, declared_parameters

PICKLE_FORMAT = 1
_PRIVATE_FITTED = (
    "_seed",
    "_layout",
    "_target_shape",
    "_label_dtype",
    "_earlier_split",
    "_was_refitted",
)


def _is_fitted_attribute(name: str) -> bool:
    return (name.endswith("_") and not name.startswith("_")) or name in _PRIVATE_FITTED


class HasFittedState(TakesRoutedParameters):
    module_: Any
    preprocessor_: Any

    def _draft(self, resume: bool) -> Self:
        """Check the parameters, and return the copy of this estimator that a fit works on."""
        check_parameters(self.get_params(deep=False), declared_parameters(type(self)))
        if resume and hasattr(self, "net_"):
            return copy.copy(self)
        draft = self._unfitted_copy()
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        draft._seed = int(seed)
        return draft

    def _unfitted_copy(self) -> Self:
        twin = copy.copy(self)
        twin._forget()
        if self.preprocessor == "auto":
            twin.preprocessor_ = TablePreparation() if self._has_builtin_module() else None
        else:
            twin.preprocessor_ = clone(self.preprocessor, safe=False)
        return twin

    def _forget(self) -> None:
        for name in [n for n in vars(self) if _is_fitted_attribute(n) and n not in self._extra]:
            delattr(self, name)

    def _adopt(self, draft: "HasFittedState") -> None:
        fitted = {name: value for name, value in vars(draft).items() if _is_fitted_attribute(name)}
        self._forget()
        self.__dict__.update(fitted)

    def _has_builtin_module(self) -> bool:
        return self.module is None or self.module is MLP or isinstance(self.module, MLP)

    def _has_own_preprocessor(self) -> bool:
        return not isinstance(self.preprocessor_, TablePreparation | None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format": PICKLE_FORMAT}
        state.pop("module_", None)  # the net brings it, on the CPU
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("_format")) > PICKLE_FORMAT:
            raise ValueError(
                f"This estimator was stored in format {version}, and this release of "
                f"sklearn_estop reads up to {PICKLE_FORMAT}. Upgrade sklearn_estop."
            )
        super().__setstate__(state)
        if hasattr(self, "net_"):
            self.module_ = self.net_.module_
