"""The rules, against naive models that recompute everything from the whole curve."""

import copy
import math
import pickle
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_estop import StopReason, rules
from sklearn_estop.rules._monitor import Monitor

# Quarters are exact in binary, and few enough to tie often.
signed = st.integers(-8, 8).map(lambda k: k / 4)
positive = st.integers(1, 12).map(lambda k: k / 4)
counts = st.integers(1, 4)
warm_ups = st.sampled_from([0, 0, 3, 9])
many = settings(max_examples=8 * settings().max_examples)


@st.composite
def curves(draw, losses=signed):
    curve = draw(st.lists(losses, min_size=1, max_size=40))
    if draw(st.integers(0, 3)) == 0:
        broken = draw(st.sampled_from([math.nan, math.inf, -math.inf]))
        curve.insert(draw(st.integers(0, len(curve))), broken)
    return curve


def naive(fires, reason, curve, min_iter):
    """`fires` sees the curve so far, and keeps no state."""
    for n in range(1, len(curve) + 1):
        seen = curve[:n]
        finite = [loss for loss in seen if math.isfinite(loss)]
        best = seen.index(min(finite)) + 1 if finite else None
        if len(finite) < n:
            return rules.Replay(n, best, "diverged")
        if n >= min_iter and fires(seen):
            return rules.Replay(n, best, reason)
    return rules.Replay(n, best, None)


def last_gain(seen, min_delta):
    gains = [0]
    for position, loss in enumerate(seen):
        if loss < seen[gains[-1]] - min_delta:
            gains.append(position)
    return gains[-1] + 1


def generalization_loss(seen):
    return 100 * (seen[-1] / min(seen) - 1)


@many
@given(curves(), counts, st.sampled_from([0, 0.25, 1]), warm_ups)
def test_patience(curve, patience, min_delta, min_iter):
    def fires(seen):
        return len(seen) - last_gain(seen, min_delta) >= patience

    found = rules.replay(rules.Patience(patience, min_delta), curve, min_iter=min_iter)
    assert found == naive(fires, "patience", curve, min_iter)
    if found.stop_reason == "patience" and not min_delta and not min_iter:
        assert found.n_iter == found.best_iter + patience


@many
@given(curves(), counts, st.sampled_from([0, 0.25]))
def test_patience_on_a_smoothed_curve(curve, patience, min_delta):
    def fires(seen):
        smoothed = [seen[0]]
        for loss in seen[1:]:
            smoothed.append(0.5 * smoothed[-1] + 0.5 * loss)
        return len(seen) - last_gain(smoothed, min_delta) >= patience

    rule = rules.Patience(patience, min_delta, smoothing=0.5)
    assert rules.replay(rule, curve) == naive(fires, "patience", curve, 0)


def test_more_smoothing_forgets_more_slowly():
    curve = [10, 1, 2, 2, 2, 2, 2, 2, 2, 2]
    assert rules.replay(rules.Patience(2, smoothing=0.1), curve).n_iter == 4
    assert rules.replay(rules.Patience(2, smoothing=0.9), curve).stop_reason is None


@many
@given(curves(), st.integers(0, 60))
def test_automatic_patience(noise, descent):
    def fires(seen):
        return len(seen) - last_gain(seen, 0) >= 20 + last_gain(seen, 0) // 2

    curve = [*range(descent + 2, 2, -1), *noise, *[5] * 80]
    assert rules.replay(rules.Patience("auto"), curve) == naive(fires, "patience", curve, 0)


@many
@given(curves(), signed, warm_ups)
def test_target(curve, value, min_iter):
    expected = naive(lambda seen: seen[-1] <= value, "target", curve, min_iter)
    assert rules.replay(rules.Target(value), curve, min_iter=min_iter) == expected


def test_a_target_for_a_scorer_is_a_lower_bound():
    epochs = [rules.Epoch(1, 1.0, 0.1, valid_score=score) for score in (0.8, 0.9)]
    assert [rules.Target(0.9).fires(epoch) for epoch in epochs] == [False, True]


@many
@given(curves(positive), st.sampled_from([0, 50, 300]), counts, warm_ups)
def test_generalization_loss(curve, alpha, strip, min_iter):
    def fires(seen):
        return len(seen) % strip == 0 and generalization_loss(seen) > alpha

    found = rules.replay(rules.GeneralizationLoss(alpha, strip), curve, min_iter=min_iter)
    assert found == naive(fires, "generalization_loss", curve, min_iter)


@many
@given(curves(positive), st.sampled_from([0, 0.13, 1.1]), counts, st.data())
def test_progress_quotient(curve, alpha, strip, data):
    train = data.draw(st.lists(positive, min_size=len(curve), max_size=len(curve)))

    def fires(seen):
        recent = train[: len(seen)][-strip:]
        progress = 1000 * (fmean(recent) / min(recent) - 1)
        return len(seen) % strip == 0 and generalization_loss(seen) > alpha * progress

    found = rules.replay(rules.ProgressQuotient(alpha, strip), curve, train)
    assert found == naive(fires, "progress_quotient", curve, 0)


@many
@given(curves(), st.integers(1, 3), counts, warm_ups)
def test_successive_increases(curve, n, strip, min_iter):
    def fires(seen):
        ends = seen[strip - 1 :: strip][-n - 1 :]
        rising = len(ends) == n + 1 and ends == sorted(set(ends))
        return len(seen) % strip == 0 and rising

    found = rules.replay(rules.SuccessiveIncreases(n, strip), curve, min_iter=min_iter)
    assert found == naive(fires, "successive_increases", curve, min_iter)


@many
@given(curves(), st.sampled_from([0.01, 0.3, 1.1]), st.integers(1, 3), st.sampled_from([1, 2**-30]))
def test_tol(curve, tol, patience, scale):
    curve = [loss * scale for loss in curve]

    def holds(previous, loss):
        reference = max(abs(previous), min(1, abs(curve[0])))
        return loss == previous or abs(previous - loss) < tol * reference

    def fires(seen):
        recent = seen[-patience - 1 :]
        return len(seen) > patience and all(map(holds, recent, recent[1:]))

    assert rules.replay(rules.Tol(tol, patience), curve, curve) == naive(fires, "tol", curve, 0)


@pytest.mark.parametrize(
    ("rule", "field"), [(rules.GradTol, "grad_ratio"), (rules.ParamTol, "param_change")]
)
@given(measures=st.lists(positive, max_size=20), patience=counts)
def test_a_tolerance_must_hold_for_epochs_in_a_row(rule, field, measures, patience):
    rule = rule(2.0, patience)
    for n, measure in enumerate(measures, 1):
        expected = n >= patience and max(measures[:n][-patience:]) < 2
        assert rule.fires(rules.Epoch(n, 1.0, **{field: measure})) == expected


class TwiceInARow(rules.Rule):
    name = "repeat"

    def __init__(self):
        self.seen = []

    def fires(self, epoch):
        self.seen.append(epoch.valid_loss)
        return self.seen[-2:] == [epoch.valid_loss] * 2


@many
@given(curves(), warm_ups)
def test_a_users_rule(curve, min_iter):
    rule = TwiceInARow()
    expected = naive(lambda seen: seen[-2:] == [seen[-1]] * 2, "repeat", curve, min_iter)
    assert rules.replay(rule, curve, min_iter=min_iter) == expected
    assert rule.seen == []


def test_a_users_reason_behaves_as_a_member():
    reason = rules.replay(TwiceInARow(), [1, 1]).stop_reason
    for twin in (reason, pickle.loads(pickle.dumps(reason)), copy.deepcopy(reason)):
        assert isinstance(twin, StopReason)
        assert {"repeat": 1}[twin] == 1
        assert str(twin) == twin.value == "repeat"
    assert pickle.loads(pickle.dumps(StopReason.TOL)) is StopReason.TOL


@given(st.data())
def test_the_first_reason_in_the_order_wins(data):
    ranked = [
        rules.Patience(1),
        rules.SuccessiveIncreases(1, strip=1),
        rules.GradTol(1.0, 2),
        rules.Tol(1.0, 1),
        rules.ParamTol(1.0, 2),
        rules.MaxTime(2.0),
        rules.MaxIter(2),
    ]
    positions = data.draw(st.lists(st.integers(0, 6), min_size=1, unique=True))
    monitor = Monitor(ranked[position] for position in positions)
    first, second = (
        monitor.update(rules.Epoch(n, 1.0, n, grad_ratio=0.0, param_change=0.0, elapsed=n))
        for n in (1, 2)
    )
    assert first is None
    assert second.reason == ranked[min(positions)].name


def test_budgets_end_the_warm_up():
    found = rules.replay([rules.Patience(1), rules.MaxIter(3)], [1] * 9, min_iter=5)
    assert (found.n_iter, found.stop_reason) == (3, "max_iter")


@pytest.mark.parametrize(
    ("growth", "stops_at"),
    [
        ([1, 2e4], 2),
        ([1, 4, 5, 6, 7, 8], 6),
        ([1, 50, 50, 50, 50, 50], 6),
        ([1, 900, 300, 100, 30, 10, 4, 1], None),
    ],
    ids=["explodes", "grows", "stuck", "recovers"],
)
def test_a_blow_up_is_divergence_and_never_convergence(growth, stops_at):
    monitor = Monitor([rules.Tol(0.5, 1)] if stops_at else [])
    epochs = [rules.Epoch(n, loss, loss_growth=loss) for n, loss in enumerate(growth, 1)]
    stops = {epoch.number: stop.reason for epoch in epochs if (stop := monitor.update(epoch))}
    assert stops == ({stops_at: "diverged"} if stops_at else {})


@pytest.mark.parametrize("rule", [rules.GeneralizationLoss(5), rules.ProgressQuotient(5)])
def test_ratios_say_that_they_need_positive_losses(rule):
    with pytest.raises(ValueError, match=r"needs positive ones.* epoch 2 is -1"):
        rules.replay(rule, [1, -1], [1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rules.Patience(0), "patience=0"),
        (lambda: rules.Patience(True), "patience=True"),
        (lambda: rules.Patience(1, -1), "min_delta=-1"),
        (lambda: rules.Patience(1, smoothing=1), "smoothing=1"),
        (lambda: rules.Target(math.nan), "value=nan"),
        (lambda: rules.GeneralizationLoss(1, strip=0), "strip=0"),
        (lambda: rules.SuccessiveIncreases(0), "n=0"),
        (lambda: rules.replay([rules.Patience], [1]), "Rule instances"),
        (lambda: rules.replay(rules.Tol(0.1), [1]), "train_loss"),
        (lambda: rules.replay([], [1], [1, 2]), "1 values, but train_loss has 2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
