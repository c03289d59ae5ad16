"""With a private or experimental name gone upstream, all but that short cut still works."""

import os
import pickle

import pytest
from support import builtin_classifier, classes, python

X, Y = classes(200)
# The libraries import these names themselves, so that comes first. Each removal then has a process.
SCRIPT = """
import os, pickle, sys
import numpy as np, sklearn.callback, sklearn.model_selection, sklearn.pipeline, skorch, torch
import sklearn.linear_model, torch._dynamo
torch.set_num_threads(1)

def use_the_package(rtol):
    from sklearn.base import clone
    from sklearn_estop import EarlyStoppingSearchCV
    from sklearn_estop._fast.private_api import available

    stored, X, y, predicted, next_losses = pickle.load(open(sys.argv[1], "rb"))
    np.testing.assert_array_equal(stored.predict_proba(X), predicted)
    fresh = clone(stored).fit(X, y)
    np.testing.assert_allclose(fresh.validation_scores_, stored.validation_scores_, rtol)
    stored.set_params(warm_start=True).fit(X, y)
    np.testing.assert_allclose(stored.loss_curve_, next_losses, rtol)
    search = EarlyStoppingSearchCV(fresh, dict(patience=[1, 2]), cv=2, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.4
    return available()

for removal, short_cuts, rtol in {cases}:
    if not os.fork():
        exec(removal)
        assert use_the_package(rtol) == short_cuts
        print("survived", flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, removal
"""
NO_SKLEARN_CALLBACKS = """
for name in sklearn.callback.__all__:
    delattr(sklearn.callback, name)
sys.modules["sklearn.callback"] = None
"""
#: The removal, whether the short cuts remain, and the tolerance.
CASES = [
    ("del torch._foreach_copy_, torch._foreach_lerp_, torch._foreach_norm", False, 0),
    ("del torch.utils._python_dispatch.TorchDispatchMode", False, 0),
    # Adam then runs on its unfused kernels, which round differently.
    ("del torch._fused_adam_, torch._fused_adamw_", False, 1e-3),
    ("del torch.nn.modules.batchnorm._BatchNorm" + NO_SKLEARN_CALLBACKS, True, 0),
]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_loading_fitting_and_searching_survive(tmp_path):
    fitted = builtin_classifier(batch_size=16).fit(X, Y)
    later = pickle.loads(pickle.dumps(fitted)).set_params(warm_start=True).fit(X, Y)
    path = tmp_path / "stored.pkl"
    path.write_bytes(pickle.dumps((fitted, X, Y, fitted.predict_proba(X), later.loss_curve_)))
    assert python("-c", SCRIPT.format(cases=CASES), path) == "survived\n" * len(CASES)
