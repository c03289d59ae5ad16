"""Import and a first small fit in a new process."""

import subprocess
import sys
from functools import partial

from timing import race, show

SET_UP = """
import numpy as np, torch
X = np.random.default_rng(0).standard_normal((500, 20), dtype=np.float32)
y = (X[:, 0] > 0).astype(np.int64)
module = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
"""
FITS = {
    "ours": """
from sklearn_estop import EarlyStoppingClassifier
EarlyStoppingClassifier(module, batch_size=32, max_iter=10, patience=None, tol=None).fit(X, y)
""",
    "skorch": """
from skorch import NeuralNetClassifier
NeuralNetClassifier(module, criterion=torch.nn.CrossEntropyLoss, optimizer=torch.optim.Adam,
                    batch_size=32, max_epochs=10, verbose=0).fit(X, y)
""",
}


def main():
    commands = {name: [sys.executable, "-c", SET_UP + fit] for name, fit in FITS.items()}
    times = race({name: partial(subprocess.run, c, check=True) for name, c in commands.items()})
    show("Cold start", {"seconds": times})


if __name__ == "__main__":
    main()
