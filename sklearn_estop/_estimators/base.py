"""What the classifier and the regressor share: the story of `fit`, and holding its result."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from .. import _storage
from .._loading.items import Loading
from .._loading.sources import given_y, is_stream
from .._mlp import MLP
from .._model.copying import copy_module, copy_setting
from .._model.model import Model
from .._preparation.transformer import TablePreparation
from .._training.criteria import is_own
from .._training.hooks import Hook
from .._training.report import warn_if_unfinished
from .._training.settings import Settings
from .._training.skorch.callbacks import copy_callbacks
from .._training.skorch.net import Net
from .._training.skorch.portable import portable
from .._warnings import warn
from ..rules import StopReason
from ..rules._settings import StopSettings
from . import reading, sklearn_callbacks
from .fit import ATTRIBUTES, Fit
from .metric_names import loss_name, score_name
from .parameters import (
    choose_device,
    declared_parameters,
    has_builtin_module,
    is_routed,
    read_settings,
    unknown_parameter,
    warn_of_unused_validation_settings,
)
from .progress_bar import ProgressBar
from .refit import refit
from .run import Run
from .scoring import default_score
from .takeover import Takeover

_ROWS_TO_LEARN_A_SCALE = 5


class BaseEarlyStopping(BaseEstimator):
    """Holds the parameters and one `Fit`. `_extra` names those that the constructor does not."""

    # Dropping these would leak, so routing delivers them without being asked.
    __metadata_request__fit = dict.fromkeys(("groups", "X_val", "y_val", "sample_weight_val"), True)

    _fitted: Fit | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train until a rule fires, and keep the best weights.

        After Ctrl-C or an exception in mid-training, the estimator holds this fit's best weights
        so far. Before the first check, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like, frame, sparse matrix, dict of arrays, Dataset or DataLoader
            Also an array on disk, or a list of items for `collate_fn`.
        y : array-like with n_samples rows, optional
            Not needed where the items of X are ``(x, y)``.
        sample_weight : array-like of shape (n_samples,), optional
            Weights the training loss, the validation loss and the scorer.
        groups : array-like of shape (n_samples,), optional
            No group has rows on both sides of the validation split.
        X_val, y_val, sample_weight_val : optional
            Validation data, in place of the split.

        Returns
        -------
        self
        """
        earlier = self._fitted if self.warm_start else None
        settings = read_settings(self, earlier, groups)
        if takeover := Takeover.of(self):
            settings = replace(settings, stop=takeover.stop, check_every=takeover.check_every)
        if earlier is not None and earlier.refitted:
            raise ValueError(
                "warm_start cannot continue a refitted model, which has been trained on its "
                "validation rows. Set refit=False for a fit that you mean to continue."
            )
        if is_stream(X):
            settings = reading.for_stream(settings, X, wants_split=X_val is None)
        data = reading.read(settings, earlier, X, y, sample_weight)
        given = reading.read_validation(settings, data, X_val, y_val, sample_weight_val)
        if given is None and settings.validation_fraction is None:
            warn_of_unused_validation_settings(settings)
        run = self._train(settings, earlier, reading.hold_out(settings, data, given, groups))
        if settings.refit and run.state.validated and self.best_iter_:
            self._publish(refit(run, self._result(), reading.all_rows(settings, data, given)))
        return self

    def _train(
        self, settings: Settings, earlier: Fit | None, data: reading.Data, label: str = ""
    ) -> Run:
        """Train on rows that have been read and split, and hold the result."""
        run, takeover = Run(settings, earlier, data), Takeover.of(self)
        run.train(partial(self._accept, run), self._hooks(run, takeover, label), self._holding)
        if takeover is None:  # a search warns for each of its candidates
            self._warn_if_unfinished(run)
        return run

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        earlier = self._fitted
        settings = replace(
            read_settings(self, earlier, may_resume=False),
            stop=StopSettings(max_iter=1),
            weight_averaging=False,
            snapshot_dir=None,
            check_every="epoch",
            is_chunk=True,
            seeks_minimum=False,
        )
        if is_stream(X):
            settings = reading.for_stream(settings, X, wants_split=False)
        data = reading.read(settings, earlier, X, y, sample_weight, classes)
        data = reading.as_chunk(data)
        if earlier is None:
            if prepares := isinstance(data.preprocessor, TablePreparation):
                data.preprocessor.set_params(drop_constant=False)
            if (prepares or settings.scales_target) and len(data.train.y) < _ROWS_TO_LEARN_A_SCALE:
                warn(
                    "The first call of partial_fit fixes the scaling of the data for good, and it "
                    f"has only {len(data.train.y)} row(s). Start with a larger chunk, or scale the "
                    "data yourself and set preprocessor=None (and for a regressor "
                    "scale_target=False)."
                )
        run = Run(settings, earlier, data)
        run.train(partial(self._accept, run))
        self._warn_if_unfinished(run)
        return self

    def _hooks(self, run: Run, takeover: Takeover | None, label: str) -> list[Hook]:
        hooks: list[Hook] = [ProgressBar(run.settings.stop.max_iter, label)] if self.verbose else []
        if sklearn_callbacks.callbacks_of(self):
            hooks.append(sklearn_callbacks.SklearnCallbacks(self, run, self._holding))
        return [*hooks, takeover.watch(run)] if takeover else hooks

    def _warn_if_unfinished(self, run: Run) -> None:
        if report := self._result().report:
            warn_if_unfinished(report, run.state.checks, run.state.monitor, run.state.constant_loss)

    def _accept(self, run: Run, fit: Fit) -> None:
        """Calling off a fit that was begun by mistake must not cost the one before it."""
        state = run.state
        is_interrupted = state.stop is not None and state.stop.reason is StopReason.INTERRUPTED
        if not (self._fitted and is_interrupted and not state.epochs and len(state.checks) == 1):
            self._publish(self._with_metric_names(run, fit))

    def _with_metric_names(self, run: Run, fit: Fit) -> Fit:
        assert fit.report is not None
        loss = loss_name(run.settings.net.criterion, run.state.net)
        report = replace(fit.report, loss_name=loss, score_name=score_name(run.settings.scoring))
        return replace(fit, report=report)

    def _publish(self, fit: Fit) -> None:
        """Swap a fit in by one assignment, so that the estimator never mixes two."""
        self.__dict__ = self._own_state() | fit.attributes() | {"_fitted": fit}

    def _holding(self, fit: Fit) -> Self:
        """Return an estimator like this one that holds another fit, for a scorer or a callback."""
        twin = copy.copy(self)
        twin._publish(fit)
        return twin

    def _own_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ATTRIBUTES}

    def _result(self) -> Fit:
        if self._fitted is None:
            check_is_fitted(self)
        assert self._fitted is not None
        return self._fitted

    def _model(self) -> Model:
        """Items are read as the parameters say now, which a pickle holds once."""
        model, now = self._result().model, (self.collate_fn, self.num_workers)
        return model if now == model.loading else replace(model, loading=Loading(*now))

    def _score(self, usual: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        if self._suits_usual_metric(y := given_y(X, y)):
            return usual(X, y, sample_weight)
        return default_score(self._model(), X, y, sample_weight)

    def _suits_usual_metric(self, y: Any) -> bool:
        """Whether y is given, and is a table without gaps, as scikit-learn's `score` needs."""
        target = self._result().model.schema.target
        may_miss = self.criterion is not None and is_own(self.criterion)
        return not (y is None or target.by_position or len(target.shape) > 1 or may_miss)

    @property
    def net_(self) -> Net:
        return self._result().net.get()

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Set callbacks from ``sklearn.callback``. skorch's go in the `callbacks` parameter."""
        sklearn_callbacks.set_callbacks(self, callbacks)
        return self

    _set_callbacks = sklearn_callbacks.receive_callbacks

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
        moves = self._fitted is not None and params.get("device", self.device) != self.device
        device = choose_device(params["device"]) if moves else None
        super().set_params(**ordinary)
        self.__dict__.update(extra, _extra=tuple(dict.fromkeys([*self._extra, *extra])))
        if device is not None:
            self._publish(self._result().on(device))
        return self

    def __sklearn_clone__(self) -> Self:
        # `clone` would rebuild each callback from its attributes, which few of them allow.
        params = self.get_params(deep=False)
        callbacks = {name: value for name, value in params.items() if name.startswith("callbacks")}
        parts = self._copied_parts({})
        bare = copy.copy(self)
        bare.__dict__.update(dict.fromkeys([*callbacks, *parts]))
        twin = super(BaseEarlyStopping, bare).__sklearn_clone__()
        twin.__dict__.update(copy_callbacks(callbacks) | parts)
        return twin

    def _copied_parts(self, memo: dict[int, Any]) -> dict[str, Any]:
        """Copy the module, the criterion and their arguments, which may refer to one another."""
        params = self.get_params(deep=False)
        names = [
            name for part in ("module", "criterion") for name in params if name.startswith(part)
        ]
        return {name: copy_setting(params[name], memo) for name in names}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        self._copied_parts(memo)  # `deepcopy` then finds these copies in the memo
        if self._fitted is not None and type(module := self.module_) is not MLP:
            copy_module(module, memo)
        memo[id(self)] = twin = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        prepares = isinstance(self.preprocessor, str) and has_builtin_module(self)
        tags.input_tags.allow_nan = prepares or not isinstance(self.preprocessor, str | None)
        return tags

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        fitted = {} if self._fitted is None else {"_fitted": self._fitted.to_plain()}
        return portable(_storage.stamped(self._own_state() | fitted), {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = (state := _storage.upgraded("estimator", state)).pop("_fitted", None)
        super().__setstate__(state)
        if stored is not None:
            self._publish(Fit.from_plain(stored))

    def _html_repr(self) -> str:
        # scikit-learn builds both `_repr_html_` and `_repr_mimebundle_` from this private hook.
        diagram = estimator_html_repr(self)
        if self._fitted is None or (report := self._fitted.report) is None:
            return diagram
        reason, message = escape(report.reason), escape(report.message)
        return f'{diagram}<p class="sklearn-estop-stop"><b>{reason}</b>: {message}</p>'
