"""`to_module` predicts as the estimator does, and names what it cannot take."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import fit_quietly, pad
from torch import nn

from sklearn_estop import (
    EarlyStoppingClassifier,
    EarlyStoppingCV,
    EarlyStoppingRegressor,
    TablePreparation,
    to_module,
)

rng = np.random.default_rng(0)
PLAIN = rng.normal(size=(90, 4))
ROUGH = np.c_[PLAIN[:, 0] + 1e9, np.exp(3 * PLAIN[:, 1]), PLAIN[:, 2:], np.ones(90)]
ROUGH[::7, 2], ROUGH[5:8, 3] = np.nan, 999_999
IDS = rng.integers(0, 9, (90, 4))
Y, LABELS = PLAIN[:, 0] + PLAIN[:, 1], np.arange(90) % 3
QUICK = {"max_iter": 2, "lr": 0.01, "random_state": 0}


def regressor(module=None, **params):
    return EarlyStoppingRegressor(module, **QUICK, **params)


def classifier(module=None, **params):
    return EarlyStoppingClassifier(module, **QUICK, **params)


def ending(n_outputs, *layers):
    return nn.Sequential(nn.Linear(4, n_outputs), *layers)


def embedding(*layers):
    return nn.Sequential(nn.Embedding(9, 3), *layers)


class Viewing(nn.Linear):
    def __init__(self, n_features):
        super().__init__(n_features, 1)

    def forward(self, X):
        return super().forward(X.view(-1).view(X.shape))


CASES = {
    "large offsets": (regressor(), ROUGH, Y + 1e9),
    "several targets": (regressor(), ROUGH, np.c_[Y, 1e3 * Y]),
    "a y of more axes": (regressor(ending(4)), PLAIN, PLAIN.reshape(-1, 2, 2)),
    "a link": (regressor(criterion=nn.PoissonNLLLoss), ROUGH, LABELS * 2.0),
    "binary": (classifier(), ROUGH, Y > 0),
    "multiclass": (classifier(), ROUGH, LABELS),
    "multilabel": (classifier(), ROUGH, (PLAIN > 0).astype(int)),
    "one logit and a sigmoid": (classifier(ending(1, nn.Sigmoid())), PLAIN, Y > 0),
    "a softmax": (classifier(ending(3, nn.Softmax(1))), PLAIN, LABELS),
    "ids": (regressor(embedding(nn.Flatten(), nn.Linear(12, 1))), IDS, Y),
    "a label for each position": (classifier(embedding(nn.Linear(3, 3))), IDS, IDS % 3),
    "nothing varies": (regressor(), np.ones((90, 2)), Y),
    "a pipeline": (make_pipeline(TablePreparation(), "passthrough", regressor()), ROUGH, Y),
    "a view of prepared rows": (regressor(Viewing, preprocessor=TablePreparation()), ROUGH, Y),
    "a search": (GridSearchCV(regressor(), {"batch_size": [32]}, cv=2), ROUGH, Y),
    "folds": (EarlyStoppingCV(classifier(), cv=2), ROUGH, LABELS),
    "one model from folds": (EarlyStoppingCV(regressor(), cv=2, ensemble=False), ROUGH, Y),
    "folds of a pipeline": (
        EarlyStoppingCV(make_pipeline(TablePreparation(), regressor()), cv=2),
        ROUGH,
        Y,
    ),
}


@pytest.mark.parametrize(("estimator", "X", "y"), CASES.values(), ids=CASES)
def test_the_module_predicts_as_the_estimator(estimator, X, y):
    fit_quietly(estimator, X, y)
    expected, module = (
        getattr(estimator, "predict_proba", estimator.predict)(X),
        to_module(estimator),
    )
    for n_rows in (90, 1, 0):
        found = module(torch.tensor(X[:n_rows])).detach().numpy()
        assert found.shape == expected[:n_rows].shape
        assert (np.abs(found - expected[:n_rows]) <= 1e-5 * np.std(y, axis=0).max()).all()


def test_a_fit_on_a_sparse_matrix_takes_a_dense_tensor():
    fitted = fit_quietly(regressor(), sparse.csr_array(IDS), Y)
    found = to_module(fitted)(torch.tensor(IDS)).detach()
    np.testing.assert_allclose(found, fitted.predict(IDS), atol=1e-5)


def test_the_module_is_a_copy_with_gradients_that_pickles():
    fitted = fit_quietly(regressor(), ROUGH, Y)
    before, module = fitted.predict(ROUGH), pickle.loads(pickle.dumps(to_module(fitted)))
    X = torch.tensor(ROUGH, requires_grad=True)
    module(X).sum().backward()
    assert X.grad.isfinite().all()
    assert X.grad[:, 0].any()
    np.testing.assert_array_equal(X.detach(), ROUGH)
    for weight in to_module(fitted).parameters():
        nn.init.zeros_(weight)
    np.testing.assert_array_equal(fitted.predict(ROUGH), before)
    with pytest.raises(ValueError, match="X has 4 features, but the fit had 5"):
        module(torch.tensor(PLAIN))


def test_torch_exports_and_saves_the_module_which_then_still_works():
    fitted, X, file = fit_quietly(regressor(), PLAIN, Y), torch.tensor(PLAIN), io.BytesIO()
    module, rows = to_module(fitted), torch.export.Dim("rows")
    torch.export.save(torch.export.export(module, (X,), dynamic_shapes=[{0: rows}]), file)
    file.seek(0)
    for each in (torch.export.load(file).module(), module):
        np.testing.assert_allclose(each(X[:5]).detach(), fitted.predict(PLAIN[:5]), atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "X", "cause"),
    [
        (regressor(preprocessor=StandardScaler()), PLAIN, "StandardScaler given as 'preprocessor'"),
        (make_pipeline(StandardScaler(), regressor()), PLAIN, "given as 'standardscaler'"),
        (
            regressor(embedding(nn.Flatten(), nn.Linear(12, 1)), collate_fn=pad),
            [*IDS],
            "collate_fn",
        ),
        (regressor(), pd.DataFrame({"town": [*"abc"] * 30}), "'town' was fitted as a category"),
    ],
)
def test_what_cannot_be_exported_is_named(estimator, X, cause):
    fit_quietly(estimator, X, Y)
    with pytest.raises(ValueError, match=cause):
        to_module(estimator)


def test_only_our_fitted_estimators_are_taken():
    for unfitted in (regressor(), EarlyStoppingCV(regressor())):
        with pytest.raises(NotFittedError):
            to_module(unfitted)
    with pytest.raises(TypeError, match="Ridge cannot be exported"):
        to_module(Ridge().fit(PLAIN, Y))
