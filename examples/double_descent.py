"""A validation curve that worsens and then improves again, and how to get past the bump.

Gradient descent learns features in the order of their scale. Here it first learns two large, useful
ones, then overfits seventy useless ones of middling scale, and only then learns five small, useful
ones. So the validation loss falls, rises and falls again. Short patience quits in the bump, and
`min_iter` gets past it. `Patience("auto")` waits longer, but a bump as long as this outlasts it.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

from sklearn_estop import EarlyStoppingRegressor, rules

rng = np.random.default_rng(0)
scales = np.repeat([1.0, 0.6, 0.17], [2, 70, 5])
effects = np.repeat([1.0, 0.0, 0.45], [2, 70, 5])


def draw(n_rows):
    causes = rng.normal(size=(n_rows, len(scales)))
    return causes * scales, causes @ effects + 0.1 * rng.normal(size=n_rows)


def linear_from_zero(n_features):
    module = torch.nn.Linear(n_features, 1, bias=False)
    torch.nn.init.zeros_(module.weight)
    return module


(X, y), (X_val, y_val), (X_test, y_test) = draw(120), draw(1000), draw(1000)


def fit(**stop):
    return EarlyStoppingRegressor(
        linear_from_zero,
        optimizer=torch.optim.SGD,
        lr=0.15,
        batch_size=-1,
        weight_averaging=False,
        min_delta=0.001,
        max_iter=5000,
        random_state=0,
        **stop,
    ).fit(X, y, X_val=X_val, y_val=y_val)


fits = {
    "patience=5": fit(patience=5),
    'Patience("auto")': fit(patience=None, rules=[rules.Patience("auto", min_delta=0.001)]),
    "patience=5, min_iter=200": fit(patience=5, min_iter=200),
}
errors = {name: np.mean((reg.predict(X_test) - y_test) ** 2) for name, reg in fits.items()}

history = max(fits.values(), key=lambda reg: reg.n_iter_).history_
_, ax = plt.subplots(layout="constrained")
ax.plot(history["epoch"], history["valid_loss"], color="0.4")
for name, reg in fits.items():
    print(f"{name:24} stopped after epoch {reg.n_iter_:3}, test MSE {errors[name]:.3f}")
    ax.plot(reg.n_iter_, reg.history_["valid_loss"][-1], "o", label=f"{name} stops")
ax.set(xscale="log", xlabel="Epoch", ylabel="Validation loss", title="Epoch-wise double descent")
ax.legend()
plt.show()
