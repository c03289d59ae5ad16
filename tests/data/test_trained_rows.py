"""No order of `fit`, `partial_fit` and warm starts validates on a row that was trained on."""

import pickle

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.preprocessing import scale
from support import classifier, clean_values, linear, regressor

X, Y = clean_values(300)
ROWS = {
    "first": np.arange(100),
    "second": np.arange(100, 200),
    "both": np.arange(200),
    "backwards": np.arange(200)[::-1],
    "middle": np.arange(50, 150),
    "all": np.arange(300),
}
REFUSED = "cannot hold out any of these rows.*Pass X_val"


def warm(**params):
    return regressor(linear, warm_start=True, max_iter=1, batch_size=-1, **params)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["fit", "fit", "chunks", "X_val", "held"]), st.sampled_from([*ROWS])
        ),
        min_size=2,
        max_size=5,
    ),
    st.sampled_from(["random", "tail"]),
    st.booleans(),
)
@example([("fit", "first"), ("fit", "second"), ("fit", "backwards")], "random", False)
@example([("chunks", "middle"), ("fit", "all")], "random", True)
@example([("X_val", "first"), ("fit", "second"), ("fit", "first")], "tail", False)
def test_any_order_of_calls(calls, how, grouped):
    model, trained, held = warm(validation_split=how), set(), np.arange(30)
    for call, name in calls:
        rows = held if call == "held" else ROWS[name]
        if call == "fit":
            try:
                model.fit(X[rows], Y[rows], groups=rows // 5 if grouped else None)
            except ValueError as error:
                assert "Pass X_val" in str(error)  # noqa: PT017
                assert trained & set(rows)
                continue
            held = rows[model.validation_indices_]
            assert not trained & set(held)
            rows = np.setdiff1d(rows, held)
        elif call == "X_val":
            model.fit(X[rows], Y[rows], X_val=-X[:50], y_val=-Y[:50])
        else:
            for chunk in np.array_split(rows, 3):
                model.partial_fit(X[chunk], Y[chunk])
        trained |= set(rows)
        model = pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("n_rows", [200, 20_000])
class TestAtAnySize:
    def test_shuffled_chunks_leave_nothing_to_hold_out(self, n_rows):
        (X, y), model = clean_values(n_rows), warm()
        for chunk in np.array_split(np.random.default_rng(0).permutation(n_rows), 4):
            model.partial_fit(X[chunk], y[chunk])
        with pytest.raises(ValueError, match=REFUSED):
            model.fit(X, y)
        assert len(model.fit(*clean_values(n_rows, seed=1)).validation_indices_) == n_rows / 4

    def test_held_out_rows_are_spent_by_partial_fit(self, n_rows):
        X, y = clean_values(n_rows)
        held = (model := warm().fit(X, y)).validation_indices_
        model.partial_fit(X[held[:3]], y[held[:3]]).fit(X, y)
        assert model.validation_indices_.tolist() == held[3:].tolist()
        with pytest.raises(ValueError, match=REFUSED):
            model.partial_fit(X[held], y[held]).fit(X, y)

    def test_coming_back_to_a_table(self, n_rows):
        X, y = clean_values(n_rows)
        held = (model := warm().fit(X, y)).validation_indices_.tolist()
        other = clean_values(n_rows, seed=1)
        assert model.fit(*other).fit(X, y).validation_indices_.tolist() == held
        backwards = n_rows - 1 - model.fit(*other).fit(X[::-1], y[::-1]).validation_indices_
        assert set(backwards) <= set(held)
        assert len(backwards) > 20

    @pytest.mark.parametrize("how", ["random", "tail"])
    def test_only_the_rows_after_the_chunks_are_held_out(self, n_rows, how):
        (X, y), model, seen = clean_values(n_rows), warm(validation_split=how), n_rows * 4 // 5
        for chunk in 2 * np.array_split(np.arange(seen), 4)[::-1]:
            model.partial_fit(X[chunk], y[chunk])
        assert model.fit(X, y).validation_indices_.min() >= seen
        assert len(model.validation_indices_) > 10


def test_chunks_are_known_after_they_have_been_rescaled():
    model = warm()
    for chunk in np.array_split(np.arange(300), 3):
        model.partial_fit(scale(X[chunk]), Y[chunk])
    with pytest.raises(ValueError, match=REFUSED):
        model.fit(scale(X), Y)


def test_new_data_may_repeat_a_table_of_few_possible_rows():
    flags = np.random.default_rng(0).integers(2, size=(800, 5))
    model = classifier(linear, warm_start=True).partial_fit(flags[:400, 1:], flags[:400, 0], [0, 1])
    assert len(model.fit(flags[400:, 1:], flags[400:, 0]).validation_indices_) == 100


def test_the_record_does_not_grow_with_a_stream():
    def stored(n_rows):
        model = warm()
        for seed in range(3):
            model.partial_fit(*clean_values(n_rows, seed=seed))
        return len(pickle.dumps(model))

    assert stored(30_000) == pytest.approx(stored(30), abs=50)
