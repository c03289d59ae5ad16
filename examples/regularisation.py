"""Early stopping is regularisation.

From zero, T steps of gradient descent of size eta on half the mean squared error shrink the
least-squares solution by 1 - (1 - eta * s) ** T along each eigenvector of X'X / n, where s is its
eigenvalue. Ridge shrinks by s / (s + lambda), which is close for lambda = 1 / (eta * T).
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.linear_model import LinearRegression, Ridge

from sklearn_estop import EarlyStoppingRegressor

ETA = 0.2
rng = np.random.default_rng(0)
scales = np.geomspace(1, 0.01, 20)
X = rng.normal(size=(200, 20)) * scales
y = X @ (1 / scales) + rng.normal(size=200)

eigenvalues, eigenvectors = np.linalg.eigh(X.T @ X / len(X))
least_squares = LinearRegression(fit_intercept=False).fit(X, y).coef_


def shrinkage(weights):
    return (weights @ eigenvectors) / (least_squares @ eigenvectors)


def linear_from_zero(n_features):
    module = torch.nn.Linear(n_features, 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(module.weight)
    return module


stopped, closed_form, ridge = {}, {}, {}
_, ax = plt.subplots(layout="constrained")
for color, T in zip(("C0", "C1", "C2"), (20, 150, 1000), strict=True):
    reg = EarlyStoppingRegressor(
        linear_from_zero,
        optimizer=torch.optim.SGD,
        lr=ETA / 2,  # the criterion is the whole mean squared error
        batch_size=-1,
        validation_fraction=None,
        tol=None,
        grad_tol=None,
        max_iter=T,
        weight_averaging=False,
        scale_target=False,
        random_state=0,
    ).fit(X, y)
    stopped[T] = shrinkage(reg.module_.weight.detach().numpy()[0])
    closed_form[T] = 1 - (1 - ETA * eigenvalues) ** T
    ridge[T] = shrinkage(Ridge(alpha=len(X) / (ETA * T), fit_intercept=False).fit(X, y).coef_)
    print(
        f"T={T:4}: largest gap to the closed form {abs(stopped[T] - closed_form[T]).max():.0e}, "
        f"to ridge {abs(stopped[T] - ridge[T]).max():.2f}"
    )
    ax.plot(eigenvalues, stopped[T], "o", color=color, label=f"stopped at T={T}")
    ax.plot(eigenvalues, closed_form[T], color=color)
    ax.plot(eigenvalues, ridge[T], "--", color=color)
ax.plot([], [], color="0.3", label="closed form")
ax.plot([], [], "--", color="0.3", label=r"ridge, $\lambda = 1/(\eta T)$")
ax.set(xscale="log", xlabel="Eigenvalue", ylabel="Share of the least-squares weight")
ax.set_title("Stopping early shrinks as ridge does")
ax.legend()
plt.show()
