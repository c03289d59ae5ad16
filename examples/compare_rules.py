"""Compare stopping rules on recorded curves: test error against epochs spent.

Each run is trained once, with every rule off. `rules.replay` then tells where any rule would have
ended it. Put in your own data and module to choose a rule for them.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback

from sklearn_estop import EarlyStoppingRegressor, rules

EPOCHS = 200
FAMILIES = {
    "Patience": {n: rules.Patience(n) for n in (1, 3, 10, 30)},
    "Patience, smoothed": {n: rules.Patience(n, smoothing=0.7) for n in (1, 3, 10)},
    'Patience("auto")': {"auto": rules.Patience("auto")},
    "GeneralizationLoss": {alpha: rules.GeneralizationLoss(alpha) for alpha in (1, 5, 20)},
    "ProgressQuotient": {alpha: rules.ProgressQuotient(alpha) for alpha in (0.1, 0.5)},
    "SuccessiveIncreases": {n: rules.SuccessiveIncreases(n) for n in (1, 2, 3)},
}


class RecordTestError(Callback):
    def __init__(self, X, y):
        self.X, self.y = X, y

    def on_epoch_end(self, net, **kwargs):
        net.history.record("test_error", np.mean((net.predict(self.X) - self.y) ** 2))


def record(X, y, seed):
    X, X_test, y, y_test = train_test_split(X, y, train_size=300, random_state=seed)
    scaler = StandardScaler().fit(X)
    reg = EarlyStoppingRegressor(
        module__hidden_layer_sizes=(64,),
        optimizer=torch.optim.Adam,
        lr=0.005,
        batch_size=32,
        callbacks=[RecordTestError(scaler.transform(X_test), y_test)],
        validation_fraction=0.25,
        patience=None,
        tol=None,
        max_iter=EPOCHS,
        weight_averaging=False,
        preprocessor=None,
        random_state=seed,
    ).fit(scaler.transform(X), y)
    return reg.history_, reg.net_.history[:, "test_error"]


def judge(rule):
    """Return the mean epochs spent, and the mean test error in percent over the best epoch's."""
    outcomes = []
    for history, test_error in runs:
        end = rules.replay([rule], history["valid_loss"], history["train_loss"])
        outcomes.append((end.n_iter, 100 * (test_error[end.best_iter - 1] / min(test_error) - 1)))
    return np.mean(outcomes, axis=0)


tables = [load_diabetes(return_X_y=True), make_friedman1(1500, noise=1.0, random_state=0)]
runs = [record(X, y, seed) for X, y in tables for seed in range(4)]
results = {
    family: {setting: judge(rule) for setting, rule in members.items()}
    for family, members in FAMILIES.items()
}
_, never_stopping = judge(rules.MaxIter(EPOCHS))

_, ax = plt.subplots(layout="constrained")
for family, points in results.items():
    (line,) = ax.plot(*np.transpose(list(points.values())), "o-", label=family, linewidth=1)
    for setting, (epochs, excess) in points.items():
        print(f"{family:20} {setting:>4}: {epochs:5.1f} epochs, test error +{excess:.1f}%")
        offset = {"xytext": (3, 4), "textcoords": "offset points"}
        ax.annotate(setting, (epochs, excess), color=line.get_color(), fontsize=8, **offset)
ax.axhline(never_stopping, color="0.5", linestyle="--", label=f"no rule: {EPOCHS} epochs")
ax.set(xlabel="Mean epochs spent", ylabel="Test error over the best possible epoch's (%)")
ax.set_title("What each rule spends, and what it gets")
ax.legend()
plt.show()
