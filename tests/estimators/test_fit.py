"""An estimator holds one `Fit`, and its model predicts alone."""

import gc
import pickle
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd
import pytest
import skorch
import torch
from sklearn.exceptions import NotFittedError
from support import PINNED, builtin_classifier, classes, classifier, dense

from sklearn_estop import EarlyStoppingClassifier
from sklearn_estop._estimators.fit import ATTRIBUTES

X, Y = classes()
FRAME = pd.DataFrame(X, columns=list("abcd"))


def reachable(root):
    found, waiting = {}, [root]
    while waiting:
        item = waiting.pop()
        if id(item) not in found and not isinstance(item, type | ModuleType | FunctionType):
            found[id(item)] = item
            waiting += gc.get_referents(item)
    return found.values()


def test_the_model_predicts_alone_and_holds_no_optimizer_or_net():
    def holds_a_trainer(root):
        return any(isinstance(x, torch.optim.Optimizer | skorch.NeuralNet) for x in reachable(root))

    fitted = builtin_classifier().fit(FRAME, Y.astype(str))
    model = fitted._fitted.model
    np.testing.assert_array_equal(model.predict(FRAME), fitted.predict(FRAME))
    assert holds_a_trainer(fitted)
    assert not holds_a_trainer(model)


def test_a_new_fit_replaces_every_attribute_of_the_last():
    fitted = classifier().fit(FRAME, Y)
    assert {name for name in vars(fitted) if name.endswith("_")} == ATTRIBUTES
    assert not hasattr(fitted.fit(X, Y), "feature_names_in_")


def test_the_estimator_does_not_change_until_the_fit_is_published():
    def scorer(model, X, y):
        seen.append(dict(vars(fitted)))
        return model.score(X, y)

    seen, fitted = [], classifier().fit(X, Y).set_params(scoring=scorer)
    before = dict(vars(fitted))
    fitted.fit(FRAME, Y.astype(str))
    assert len(seen) == 1 + 4
    for during in seen:
        assert during.keys() == before.keys()
        assert all(during[name] is before[name] for name in before)


class WithPrior(EarlyStoppingClassifier):
    def fit(self, X, y):
        self.prior_ = y.mean()
        return super().fit(X, y)


def test_a_subclass_keeps_and_stores_its_own_attributes():
    fitted = WithPrior(dense, **PINNED).fit(X, Y)
    assert pickle.loads(pickle.dumps(fitted)).prior_ == fitted.prior_ == Y.mean()


def test_an_unfitted_estimator_has_no_net():
    assert not hasattr(classifier(), "net_")
    with pytest.raises(NotFittedError):
        classifier().predict(X)
