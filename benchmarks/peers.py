"""Each peer in its best fair set-up: float32, scaled and encoded inputs, a standardised target."""

import copy
import warnings
from itertools import pairwise

import numpy as np
import skorch
import torch
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    StandardScaler,
)
from skorch.dataset import ValidSplit
from torch import nn

NUMBERS = make_column_selector(dtype_include="number")
TEXTS = make_column_selector(dtype_exclude="number")


def error(model, X, y, classifies):
    """Test log loss or RMSE."""
    if classifies:
        probabilities = np.clip(model.predict_proba(X).astype(float), 1e-7, 1)
        return log_loss(y, probabilities / probabilities.sum(axis=1, keepdims=True))
    return root_mean_squared_error(y, model.predict(X))


def as_float32(values):
    return np.asarray(values, dtype=np.float32)


def preparation():
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    texts = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    columns = ColumnTransformer([("numbers", numbers, NUMBERS), ("texts", texts, TEXTS)])
    return make_pipeline(columns, FunctionTransformer(as_float32))


def standardised(regressor):
    scaler = make_pipeline(StandardScaler(), FunctionTransformer(as_float32, check_inverse=False))
    return TransformedTargetRegressor(regressor, transformer=scaler, check_inverse=False)


def sklearn_mlp(classifies, seed):
    options = {"early_stopping": True, "random_state": seed}
    model = MLPClassifier(**options) if classifies else standardised(MLPRegressor(**options))
    return make_pipeline(preparation(), model)


def boosting(classifies, seed, X):
    texts = TEXTS(X)
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=250)
    kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    categorical = list(range(len(texts))) or None
    return make_pipeline(
        ColumnTransformer([("texts", codes, texts)], remainder="passthrough"),
        kind(
            early_stopping=True, max_iter=500, categorical_features=categorical, random_state=seed
        ),
    )


def linear(classifies):
    """Ridge or logistic regression in float64, with the penalty chosen by cross-validation."""
    alphas = np.logspace(-3, 3, 7)
    logistic = LogisticRegressionCV(alphas=alphas, cv=3, max_iter=300, scoring="neg_log_loss")
    model = logistic if classifies else RidgeCV(np.logspace(-3, 4, 15))
    return make_pipeline(preparation()[0], model)


def held_out(X, y, classifies, seed):
    strata = y if classifies else None
    return train_test_split(X, y, test_size=0.15, stratify=strata, random_state=seed)


class CatBoost:
    """Its defaults, stopped on 15% of the rows with a patience of 100."""

    def __init__(self, classifies, seed):
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        quiet = {"verbose": False, "allow_writing_files": False}
        self.model = kind(random_seed=seed, thread_count=torch.get_num_threads(), **quiet)
        self.classifies, self.seed = classifies, seed

    def _filled(self, X):
        return X.assign(**{name: X[name].astype(str).fillna("missing") for name in TEXTS(X)})

    def fit(self, X, y):
        X_train, X_val, y_train, y_val = held_out(self._filled(X), y, self.classifies, self.seed)
        stop = {"eval_set": (X_val, y_val), "early_stopping_rounds": 100}
        self.model.fit(X_train, y_train, cat_features=TEXTS(X), **stop)
        return self

    def predict(self, X):
        return self.model.predict(self._filled(X))

    def predict_proba(self, X):
        return self.model.predict_proba(self._filled(X))


class TabM:
    """The package's default model, with piecewise-linear embeddings, in a usual training loop."""

    def __init__(self, classifies, seed):
        self.classifies, self.seed = classifies, seed

    def fit(self, X, y):
        import rtdl_num_embeddings as embeddings
        import tabm

        torch.manual_seed(self.seed)
        X, X_val, y, y_val = held_out(X, y, self.classifies, self.seed)
        numbers = [name for name in NUMBERS(X) if X[name].nunique() > 1]
        quantiles = QuantileTransformer(
            n_quantiles=max(10, len(y) // 30), output_distribution="normal"
        )
        self.numbers = make_pipeline(
            ColumnTransformer([("", SimpleImputer(strategy="median"), numbers)]), quantiles
        ).fit(X)
        codes = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
        )
        self.codes = ColumnTransformer([("", codes, TEXTS(X))]).fit(X)
        self.center, self.scale = (0, 1) if self.classifies else (y.mean(), y.std())
        x_num, x_cat = self._tensors(X)
        with warnings.catch_warnings(action="ignore"):  # of columns with two values
            bins = embeddings.PiecewiseLinearEmbeddings(
                embeddings.compute_bins(x_num), 16, activation=False, version="B"
            )
        self.model = tabm.TabM.make(
            n_num_features=len(numbers),
            cat_cardinalities=[X[name].nunique() + 1 for name in TEXTS(X)],
            num_embeddings=bins,
            d_out=int(y.max()) + 1 if self.classifies else 1,
        )
        target = torch.tensor(y if self.classifies else as_float32((y - self.center) / self.scale))
        optimizer = torch.optim.AdamW(self.model.parameters(), 2e-3, weight_decay=3e-4)
        lowest, waited = np.inf, 0
        while waited < 16:
            self.model.train()
            for rows in torch.randperm(len(y)).split(256):
                output = self.model(x_num[rows], x_cat if x_cat is None else x_cat[rows])
                optimizer.zero_grad()
                self._loss(output, target[rows]).backward()
                nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
                optimizer.step()
            waited += 1
            if (loss := error(self, X_val, y_val, self.classifies)) < lowest:
                lowest, waited, best = loss, 0, copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(best)
        return self

    def _loss(self, output, y):
        """Each of the members has its own loss."""
        y = y[:, None].expand(output.shape[:2])
        if self.classifies:
            return nn.functional.cross_entropy(output.transpose(1, 2), y)
        return nn.functional.mse_loss(output[..., 0], y)

    def _tensors(self, X):
        codes = torch.tensor(self.codes.transform(X)).long() + 1
        return torch.tensor(as_float32(self.numbers.transform(X))), codes if codes.numel() else None

    @torch.no_grad()
    def _outputs(self, X):
        return self.model.eval()(*self._tensors(X))

    def predict(self, X):
        return self._outputs(X).mean(dim=1)[:, 0].numpy() * self.scale + self.center

    def predict_proba(self, X):
        return self._outputs(X).softmax(dim=-1).mean(dim=1).numpy()


class RealMLP:
    """RealMLP-TD, with the missing numbers that it refuses filled by the median."""

    def __init__(self, classifies, seed):
        import pytabkit

        kind = pytabkit.RealMLP_TD_Classifier if classifies else pytabkit.RealMLP_TD_Regressor
        # Its own advice for log loss: stop on that, and do not smooth the labels.
        options = {"val_metric_name": "cross_entropy", "use_ls": False} if classifies else {}
        threads = torch.get_num_threads()
        self.model = kind(random_state=seed, device="cpu", n_threads=threads, **options)

    def _filled(self, X):
        return X.fillna(self.medians | dict.fromkeys(TEXTS(X), "missing")).astype(
            dict.fromkeys(TEXTS(X), "category")
        )

    def fit(self, X, y):
        self.medians = X[NUMBERS(X)].median().to_dict()
        self.model.fit(self._filled(X), y)
        return self

    def predict(self, X):
        return self.model.predict(self._filled(X))

    def predict_proba(self, X):
        return self.model.predict_proba(self._filled(X))


def dense(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class UserNet(nn.Module):
    """A module as a user would write it, with a forward of its own."""

    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.first, self.second = nn.Linear(n_features, 128), nn.Linear(128, 128)
        self.head = nn.Linear(128, n_outputs)

    def forward(self, X):
        return self.head(self.second(self.first(X).relu()).relu())


class FlatTargetRegressor(skorch.NeuralNetRegressor):
    def fit(self, X, y):
        return super().fit(X, y.reshape(-1, 1))


def skorch_early_stopping(module, n_features, y, classifies, seed):
    torch.manual_seed(seed)
    options = {
        "module__n_features": n_features,
        "module__n_outputs": int(y.max()) + 1 if classifies else 1,
        "optimizer": torch.optim.Adam,
        "lr": 1e-3,
        "max_epochs": 1000,
        "iterator_train__shuffle": True,
        "train_split": ValidSplit(0.2, stratified=classifies, random_state=seed),
        "callbacks": [("stop", skorch.callbacks.EarlyStopping(patience=10, load_best=True))],
        "verbose": 0,
    }
    if classifies:
        options["callbacks__valid_acc"] = None
        return skorch.NeuralNetClassifier(module, criterion=nn.CrossEntropyLoss, **options)
    return standardised(FlatTargetRegressor(module, **options))
