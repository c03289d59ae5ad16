"""Plot a stop. `python examples/plot_stop.py docs/stop.png` saves the README's picture."""

import sys

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler

from sklearn_estop import EarlyStoppingRegressor, StoppingDisplay

reg = EarlyStoppingRegressor(
    module__hidden_layer_sizes=(128, 128),
    optimizer=torch.optim.Adam,
    lr=0.0006,
    batch_size=64,
    validation_fraction=0.3,
    patience=25,
    weight_averaging=False,
    preprocessor=StandardScaler(),
    random_state=0,
).fit(*load_diabetes(return_X_y=True))
print(reg.stop_message_)

_, ax = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
display = StoppingDisplay.from_estimator(reg, ax=ax)
if len(sys.argv) > 1:
    display.figure_.savefig(sys.argv[1])
else:
    plt.show()
