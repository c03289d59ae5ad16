"""An Optuna study prunes on each epoch's score."""

import optuna
import pytest
from skorch.callbacks import Callback
from support import NOISY_LABELS, NOISY_X, patient_classifier

from sklearn_estop import rules

X, LABELS = NOISY_X, NOISY_LABELS


class Prune(Callback):
    def __init__(self, trial):
        self.trial = trial

    def on_epoch_end(self, net, **kwargs):
        self.trial.report(-net.history[-1, "valid_loss"], len(net.history))
        if self.trial.should_prune():
            raise optuna.TrialPruned


def by_callback(trial):
    return {"callbacks": [Prune(trial)]}


def by_rule(trial):
    class Pruned(rules.Rule):  # a closure, as each run works on a deep copy of its rules
        def fires(self, epoch):
            trial.report(epoch.score, epoch.number)
            return trial.should_prune()

    return {"rules": [Pruned()]}


@pytest.mark.parametrize("pruning", [by_callback, by_rule])
def test_a_hopeless_trial_is_pruned_early(pruning):
    fits = []

    def objective(trial):
        lr = trial.suggest_float("lr", 1e-6, 1, log=True)
        fits.append(patient_classifier(lr=lr, patience=10, max_iter=500, **pruning(trial)))
        if fits[-1].fit(X, LABELS).stop_reason_ == "Pruned":
            raise optuna.TrialPruned
        return fits[-1].best_validation_score_

    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=4)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    for lr in (0.02, 1e-6):
        study.enqueue_trial({"lr": lr})
    study.optimize(objective, n_trials=2)

    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert fits[0].n_iter_ > 10
    assert fits[1].n_iter_ == 4
    for trial, fit in zip(study.trials, fits, strict=True):
        assert list(trial.intermediate_values.values()) == fit.validation_scores_
