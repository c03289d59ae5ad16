"""The best validation score is too optimistic (selection bias): report a test score.

Each epoch's validation score is the truth plus noise, and the best of them is partly luck. The
fewer the validation rows, the more luck. Every fit here gets fresh rows, and a large test set
stands in for the truth.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import make_classification

from sklearn_estop import EarlyStoppingClassifier

SIZES, REPEATS = (20, 80, 320), 30
X, y = make_classification(12_000, n_informative=6, flip_y=0.2, random_state=0)
X_test, y_test = X[6000:], y[6000:]
rng = np.random.default_rng(0)

flattering, honest = {size: [] for size in SIZES}, {size: [] for size in SIZES}
for size in SIZES:
    for repeat in range(REPEATS):
        train, valid, untouched = np.split(
            rng.permutation(6000), [200, 200 + size, 200 + 2 * size]
        )[:3]
        clf = EarlyStoppingClassifier(
            module__hidden_layer_sizes=(32,),
            optimizer=torch.optim.Adam,
            lr=0.03,
            batch_size=50,
            scoring="accuracy",
            patience=15,
            weight_averaging=False,
            preprocessor=None,
            random_state=repeat,
        ).fit(X[train], y[train], X_val=X[valid], y_val=y[valid])
        truth = clf.score(X_test, y_test)
        flattering[size].append(clf.best_validation_score_ - truth)
        # The honest report. cross_val_score(clf, X, y) does the same in each fold.
        honest[size].append(clf.score(X[untouched], y[untouched]) - truth)

_, ax = plt.subplots(layout="constrained")
for label, gaps in {
    "best_validation_score_": flattering,
    "score on untouched rows": honest,
}.items():
    points = 100 * np.array(list(gaps.values()))
    means, margins = points.mean(1), 2 * points.std(1, ddof=1) / np.sqrt(REPEATS)
    ax.errorbar([str(size) for size in SIZES], means, margins, marker="o", capsize=4, label=label)
    for size, mean, margin in zip(SIZES, means, margins, strict=True):
        print(f"{label}, {size} rows: {mean:+.1f} +/- {margin:.1f} points over test accuracy")
ax.axhline(0, color="0.5", linewidth=1)
ax.set(xlabel="Rows scored", ylabel="Points over test accuracy (± 2 standard errors)")
ax.set_title("Selection bias in the best validation score")
ax.legend()
plt.show()
