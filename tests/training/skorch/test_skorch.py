"""Training matches stock skorch, its callbacks work unchanged, and `net_` is a skorch net."""

import copy
import inspect
import json
import pickle
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import skorch
import skorch.scoring
import torch
from sklearn.metrics import accuracy_score, r2_score
from skorch import callbacks as builtin
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from support import (
    At,
    Trajectory,
    callback,
    classes,
    classifier,
    dense,
    flat_weights,
    may_not_learn,
    prefers_trained_weights,
    regressor,
    seeded,
    state_of,
    values,
)
from torch import nn, optim

X, LABELS = classes(60)
X_VAL, LABELS_VAL = classes(30, seed=1)
Y = values(60)[1]


def normed():
    return nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def fit(*callbacks, module=normed, **params):
    estimator = classifier(module, callbacks=list(callbacks), **params)
    return estimator.fit(X, LABELS, X_val=X_VAL, y_val=LABELS_VAL)


class Batches(builtin.Callback):
    def __init__(self):
        self.epochs = []

    def on_epoch_begin(self, net, **kwargs):
        self.epochs.append([])

    def on_batch_begin(self, net, batch, training, **kwargs):
        if training:
            self.epochs[-1].append(copy.deepcopy(batch))


class Replayed:
    def __init__(self, dataset, batch_size, epochs):
        self.epochs = iter(epochs)

    def __iter__(self):
        return iter(next(self.epochs))


@pytest.mark.parametrize(
    "make_callbacks",
    [
        list,
        lambda: [
            builtin.GradientNormClipping(0.3),
            builtin.LRScheduler("StepLR", step_size=2, gamma=0.5),
            builtin.Freezer("0.*", at=4),
            builtin.EpochScoring("accuracy", on_train=True, name="accuracy"),
        ],
    ],
    ids=["bare", "callbacks"],
)
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": optim.SGD},
        {"optimizer": optim.SGD, "optimizer__momentum": 0.9, "optimizer__weight_decay": 0.01},
        {"optimizer": optim.Adam},
        {"optimizer": optim.AdamW, "optimizer__param_groups": [("*bias", {"lr": 0.1})]},
        {"optimizer": optim.RMSprop},
        {"optimizer": optim.LBFGS, "optimizer__max_iter": 2},
    ],
    ids=lambda settings: settings["optimizer"].__name__,
)
@may_not_learn
def test_the_weights_match_stock_skorchs(settings, make_callbacks):
    module, settings = seeded(normed).double(), settings | {"lr": 0.02}
    order = callback(fit(Batches(), max_iter=5)).epochs
    ours = fit(Trajectory(), *make_callbacks(), module=module, max_iter=5, **settings)
    theirs = skorch.NeuralNetClassifier(
        module,
        criterion=nn.CrossEntropyLoss,
        max_epochs=5,
        iterator_train=Replayed,
        iterator_train__epochs=[[(x.double(), y) for x, y in epoch] for epoch in order],
        train_split=predefined_split(Dataset(X_VAL.astype(float), LABELS_VAL)),
        callbacks=make_callbacks(),
        verbose=0,
        **settings,
    ).fit(X, LABELS)
    for name, tensor in theirs.module_.state_dict().items():
        last = np.frombuffer(callback(ours).states[-1][name], tensor.numpy().dtype)
        np.testing.assert_allclose(last, tensor.flatten(), rtol=1e-7, atol=1e-10)
    columns = ["epoch", "train_loss", "valid_loss", "valid_loss_best", "train_batch_count"]
    for name in columns + ["accuracy", "event_lr"] * bool(make_callbacks()):
        assert ours.net_.history[:, name] == pytest.approx(theirs.history[:, name])


CHECKS = {}
NEED_A_SERVICE = {builtin.MlflowLogger, builtin.NeptuneLogger, builtin.WandbLogger}


def checks(kind):
    return lambda check: CHECKS.setdefault(kind, check)


def discovered():
    kinds = {kind for _, kind in inspect.getmembers(builtin, inspect.isclass)}
    found = {kind for kind in kinds if issubclass(kind, builtin.Callback)}
    return sorted(found - NEED_A_SERVICE - {builtin.Callback}, key=lambda kind: kind.__name__)


@pytest.mark.parametrize("averaging", [False, True], ids=["plain", "averaged"])
@pytest.mark.parametrize("kind", discovered())
def test_each_built_in_callback_has_its_effect(kind, averaging, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CHECKS[kind](lambda *callbacks, **params: fit(*callbacks, weight_averaging=averaging, **params))


def assert_scored(estimator, name):
    score = estimator.net_.history[estimator.best_iter_ - 1, name]
    assert score == pytest.approx(estimator.score(X_VAL, LABELS_VAL))


def assert_saved(estimator, path):
    module = normed()
    module.load_state_dict(torch.load(path, weights_only=True))
    assert state_of(module) == state_of(estimator.module_)


@checks(builtin.BatchScoring)
def batch_scoring(fit):
    assert_scored(fit(builtin.BatchScoring("accuracy")), "accuracy")
    predicting = builtin.BatchScoring("accuracy", on_train=True, use_caching=False)
    assert fit(predicting).loss_curve_ == fit().loss_curve_


@checks(builtin.EpochScoring)
def epoch_scoring(fit):
    for caching in (True, False):
        assert_scored(fit(builtin.EpochScoring("accuracy", use_caching=caching)), "accuracy")
    assert_scored(fit(builtin.EpochScoring(accuracy_score)), "accuracy_score")
    assert_scored(fit(builtin.EpochScoring(None)), "score")
    estimator = fit(builtin.EpochScoring("neg_log_loss"))
    assert estimator.net_.history[:, "neg_log_loss"] == pytest.approx(estimator.validation_scores_)


@checks(builtin.PassthroughScoring)
def passthrough_scoring(fit):
    estimator = fit(builtin.PassthroughScoring("train_batch_size", on_train=True))
    assert estimator.net_.history[-1, "train_batch_size"] == (3 * 16**2 + 12**2) / 60


@checks(builtin.Checkpoint)
def checkpoint(fit):
    estimator = fit(builtin.Checkpoint(f_pickle="net.pkl", load_best=True), lr=0.2, max_iter=9)
    assert_saved(estimator, "params.pt")
    with open("history.json") as history, open("net.pkl", "rb") as net:
        assert len(json.load(history)) == estimator.best_iter_ < len(estimator.net_.history)
        assert state_of(pickle.load(net).module_) == state_of(estimator.module_)


@checks(builtin.TrainEndCheckpoint)
def train_end_checkpoint(fit):
    assert_saved(fit(builtin.TrainEndCheckpoint(), lr=0.2, max_iter=9), "train_end_params.pt")


@checks(builtin.LoadInitState)
def load_init_state(fit):
    for saver in (builtin.Checkpoint(), builtin.TrainEndCheckpoint()):
        first, second = (fit(saver, builtin.LoadInitState(saver)) for _ in range(2))
        assert second.loss_curve_[0] < first.loss_curve_[0] - 0.1
        assert len(second.net_.history) > second.n_iter_ == 4
        assert second.validation_scores_[second.best_iter_ - 1] == max(second.validation_scores_)


@checks(builtin.EarlyStopping)
def early_stopping(fit):
    stopper = builtin.EarlyStopping(patience=2, threshold=0, load_best=True)
    theirs, ours = fit(stopper, lr=0.2, max_iter=50), fit(patience=2, lr=0.2, max_iter=50)
    assert (theirs.stop_reason_, theirs.n_iter_) == ("callback", ours.n_iter_)
    assert "EarlyStopping" in theirs.stop_message_
    assert state_of(theirs.module_) == state_of(ours.module_)


@checks(builtin.EpochTimer)
def epoch_timer(fit):
    estimator = fit(builtin.EpochTimer())
    assert callback(estimator).epoch_start_time_
    assert estimator.net_.history[:, "dur"] != estimator.history_["seconds"]


@checks(builtin.Freezer)
def freezer(fit):
    start = seeded(normed)
    module = fit(builtin.Freezer("0.*"), module=start).module_
    assert state_of(module[0]) == state_of(start[0])
    assert state_of(module[3]) != state_of(start[3])


@checks(builtin.Unfreezer)
def unfreezer(fit):
    start = seeded(normed)
    start[0].requires_grad_(False)
    states = callback(fit(Trajectory(), builtin.Unfreezer("0.*", at=3), module=start)).states
    moved = [state["0.weight"] != state_of(start)["0.weight"] for state in states]
    assert moved == [False, False, True, True]


@checks(builtin.Initializer)
def initializer(fit):
    estimator = fit(builtin.Initializer("3.weight", fn=nn.init.ones_), lr=0.0)
    assert estimator.module_[3].weight.eq(1).all()


@checks(builtin.ParamMapper)
def param_mapper(fit):
    mapper = builtin.ParamMapper("3.bias", fn=nn.init.zeros_, at=2)
    states = callback(fit(Trajectory(), mapper, lr=0.0)).states
    assert [any(state["3.bias"]) for state in states] == [True, False, False, False]


@checks(builtin.GradientNormClipping)
def gradient_norm_clipping(fit):
    start, settings = seeded(normed), {"optimizer": optim.SGD, "lr": 1.0, "batch_size": -1}
    settings["scoring"] = prefers_trained_weights
    estimator = fit(builtin.GradientNormClipping(0.01), module=start, max_iter=1, **settings)
    step = np.linalg.norm(flat_weights(estimator.module_) - flat_weights(start))
    assert step == pytest.approx(0.01, 1e-3)


@checks(builtin.InputShapeSetter)
def input_shape_setter(fit):
    estimator = fit(
        builtin.InputShapeSetter(),
        module=lambda input_dim=1: nn.Linear(input_dim, 3),
        warm_start=True,
    )
    assert estimator.module_.in_features == 4
    assert len(estimator.fit(X, LABELS, X_val=X_VAL, y_val=LABELS_VAL).loss_curve_) == 8


@checks(builtin.LRScheduler)
def lr_scheduler(fit):
    for every, factor in (("epoch", 0.5), ("batch", 0.5**4)):
        estimator = fit(builtin.LRScheduler("ExponentialLR", gamma=0.5, step_every=every))
        assert estimator.history_["lr"] == pytest.approx(0.02 * factor ** np.arange(4))
    plateau = builtin.LRScheduler("ReduceLROnPlateau", "valid_loss", patience=0, threshold=0.9)
    assert fit(plateau).history_["lr"] == pytest.approx([0.02, 0.02, 0.002, 0.0002])


@checks(builtin.PrintLog)
def print_log(fit):
    sink = Mock()
    estimator = fit(builtin.PrintLog(sink=sink))
    assert f"{estimator.history_['valid_loss'][-1]:.4f}" in sink.call_args[0][0]


@checks(builtin.ProgressBar)
def progress_bar(fit):
    estimator = fit(builtin.ProgressBar(detect_notebook=False))
    batches = estimator.net_.history[-1, ("train_batch_count", "valid_batch_count")]
    assert callback(estimator).pbar_.n == sum(batches)
    pickle.dumps(estimator)


@checks(builtin.TensorBoard)
def tensor_board(fit):
    writer = Mock()
    loss = fit(builtin.TensorBoard(writer)).loss_curve_[1]
    writer.add_scalar.assert_any_call(tag="Loss/train_loss", scalar_value=loss, global_step=2)
    writer.close.assert_called_once()


@checks(builtin.SacredLogger)
def sacred_logger(fit):
    experiment = Mock()
    loss = fit(builtin.SacredLogger(experiment)).loss_curve_[1]
    experiment.log_scalar.assert_any_call("train_loss", loss, 2)


def test_callbacks_score_a_regressor_in_the_units_of_y():
    scorers = [
        builtin.EpochScoring("r2", name=str(caching), use_caching=caching)
        for caching in (True, False)
    ]
    estimator = regressor(callbacks=scorers).fit(X, 100 + 50 * Y)
    held = estimator.validation_indices_
    expected = r2_score(100 + 50 * Y[held], estimator.predict(X[held]))
    scores = estimator.net_.history[estimator.best_iter_ - 1, ("True", "False")]
    assert scores == pytest.approx((expected, expected), 1e-4)


class Gradients(builtin.Callback):
    def on_grad_computed(self, net, named_parameters, batch, **kwargs):
        self.seen = {name: weight.grad.shape for name, weight in named_parameters}, batch


def test_a_users_callback_sees_the_gradients_and_the_batch():
    settings = {"batch_size": -1, "validation_fraction": None, "callbacks": [Gradients()]}
    estimator = regressor(**settings).fit(X, 100 + Y)
    shapes, (x, y) = callback(estimator).seen
    assert shapes == {name: weight.shape for name, weight in estimator.module_.named_parameters()}
    np.testing.assert_allclose(np.c_[x, y], np.c_[X, 100 + Y], rtol=1e-6)


def test_parameters_reach_a_callback_by_its_name():
    named = ("decay", builtin.LRScheduler("ExponentialLR", gamma=0.5))
    assert fit(named, callbacks__decay__gamma=0.1).history_["lr"][1] == pytest.approx(0.002)
    assert fit(named, callbacks__decay=None).history_["lr"][1] == 0.02
    with pytest.raises(ValueError, match=r"callbacks__decoy__gamma .* \['decay'\]"):
        fit(named, callbacks__decoy__gamma=0.1)


def test_a_callback_can_predict_at_any_time():
    predicting = At(1, lambda net: net.predict(X), "on_epoch_begin")
    assert fit(predicting).loss_curve_ == fit().loss_curve_


@pytest.mark.parametrize("restore", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_the_net_is_a_skorch_net(restore, tmp_path):
    estimator = fit(builtin.EpochTimer())
    net = restore(estimator.net_)
    assert isinstance(net, skorch.NeuralNet)
    assert net.module_ is not estimator.module_
    assert net.history[:, "train_loss"] == estimator.loss_curve_
    assert (net.get_params()["lr"], net.get_params()["batch_size"]) == (0.02, 16)
    assert "callbacks__EpochTimer" in net.get_params()
    assert "BatchNorm1d" in repr(net)
    np.testing.assert_array_equal(net.predict_proba(X), estimator.predict_proba(X))
    for given in (X, X.tolist(), torch.from_numpy(X), Dataset(X)):
        np.testing.assert_array_equal(net.predict(given), estimator.predict(X))
        assert torch.equal(net.forward(given), estimator.module_(torch.from_numpy(X)))

    files = {f"f_{name}": tmp_path / name for name in ("params", "optimizer", "history")}
    net.save_params(**files)
    other = fit(random_state=1, max_iter=1)
    other.net_.load_params(**files)
    np.testing.assert_array_equal(other.predict_proba(X), estimator.predict_proba(X))
    assert len(other.net_.history) == 4


class WithFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = dense(n_outputs=3)

    def forward(self, X):
        return self.layers(X), self.layers[0](X)


def test_forward_returns_every_output():
    logits, features = fit(module=WithFeatures).net_.forward(X)
    assert (logits.shape, features.shape) == ((60, 3), (60, 8))


def test_the_net_points_to_the_estimator_for_more_training():
    estimator = fit()
    for train in (estimator.net_.fit, estimator.net_.partial_fit):
        with pytest.raises(TypeError, match="warm_start=True"):
            train(X, LABELS)


def test_print_log_prints_and_other_callbacks_stay_silent(capsys):
    fit(skorch.callbacks.EarlyStopping(patience=1, threshold=0.9), max_iter=5)
    assert capsys.readouterr().out == ""
    fit(skorch.callbacks.PrintLog(), max_iter=2)
    header, _, *rows = capsys.readouterr().out.splitlines()
    assert header.split()[:3] == ["epoch", "train_loss", "valid_loss"]
    assert len(rows) == 2


def test_safetensors_go_out_and_in(tmp_path):
    first, second = fit(max_iter=1), fit(max_iter=3)
    first.net_.save_params(f_params=str(tmp_path / "weights"), use_safetensors=True)
    second.net_.load_params(f_params=str(tmp_path / "weights"), use_safetensors=True)
    np.testing.assert_array_equal(second.predict_proba(X), first.predict_proba(X))


@pytest.mark.parametrize(
    ("build", "y"),
    [
        (classifier, LABELS),
        (partial(classifier, lambda: nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))), LABELS),
        (regressor, 50 * X[:, 0] + 9),
        (regressor, X[:, :2] * [1, 50]),
    ],
)
def test_loss_scoring_gives_the_loss_of_the_history(build, y):
    fitted = build().fit(X.astype(float), y, X_val=X, y_val=y)
    found = skorch.scoring.loss_scoring(fitted.net_, X.astype(float), y)
    assert found == pytest.approx(-fitted.best_validation_score_, rel=1e-5)
