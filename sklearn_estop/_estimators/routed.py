"""Makes parameters such as `module__dropout` work with `clone`, `set_params` and grids."""

import copy
import inspect
from typing import Any, Self

from sklearn.base import BaseEstimator

from .._training.callbacks import copy_callbacks
from .parameters import is_routed, unknown_parameter


def declared_parameters(kind: type) -> tuple[str, ...]:
    arguments = inspect.signature(kind).parameters.values()
    return tuple(argument.name for argument in arguments if argument.kind != argument.VAR_KEYWORD)


class TakesRoutedParameters(BaseEstimator):
    """`_extra` names the parameters that the constructor does not declare."""

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as attributes, unchecked, as scikit-learn requires."""
        extra = arguments["params"]
        declared = {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}
        self.__dict__.update(declared, **extra, _extra=tuple(extra))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with those such as ``module__dropout`` that have been set."""
        return super().get_params(deep) | {name: getattr(self, name) for name in self._extra}

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including new ones such as ``module__dropout``."""
        declared = declared_parameters(type(self))
        extra = {k: v for k, v in params.items() if is_routed(k) or k in self._extra}
        ordinary = {name: value for name, value in params.items() if name not in extra}
        for name in ordinary:
            if name.partition("__")[0] not in declared:
                raise unknown_parameter(name, declared)
            owner, nested, _ = name.partition("__")
            if nested and not hasattr(
                value := params.get(owner, getattr(self, owner)), "set_params"
            ):
                raise ValueError(
                    f"{name} cannot be set, because {owner}={value!r} has no parameters. Set "
                    f"{owner} itself."
                )
        super().set_params(**ordinary)
        self.__dict__.update(extra, _extra=tuple(dict.fromkeys([*self._extra, *extra])))
        return self

    def __sklearn_clone__(self) -> Self:
        # `clone` would rebuild each callback from its attributes, which few of them allow.
        callbacks = {
            k: v for k, v in self.get_params(deep=False).items() if k.startswith("callbacks")
        }
        bare = copy.copy(self)
        bare.__dict__.update(dict.fromkeys(callbacks))
        twin = super(TakesRoutedParameters, bare).__sklearn_clone__()
        twin.__dict__.update(copy_callbacks(callbacks))
        return twin
