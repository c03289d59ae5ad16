"""An input keeps its type if the module can take it, and no pass takes more than training."""

import numpy as np
import pytest
import torch
from support import classifier, clean_classes, fit_quietly, may_not_learn, regressor
from torch import nn

X, Y = clean_classes()
pytestmark = may_not_learn


class Notes(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

    def forward(self, x, counts=0, **others):
        self.got = {name: part.dtype for name, part in others.items()}
        extra = sum(part.float().mean(1, keepdim=True) for part in others.values())
        return super().forward(x) + extra + (super().forward(counts) if len(others) > 1 else 0)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float64"]
)
def test_an_input_that_works_keeps_its_type(dtype):
    flags = (X > 0).astype(dtype)
    fitted = classifier(Notes).fit({"x": X, "a": flags}, Y)
    assert fitted.module_.got == {"a": getattr(torch, dtype)}
    parts = {"x": X, "counts": (X > 0).astype(int), "a": flags, "b": X > 0}
    assert classifier(Notes).fit(parts, Y).module_.got == {
        "a": getattr(torch, dtype),
        "b": torch.bool,
    }


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.head = nn.MultiheadAttention(1, 1, batch_first=True), nn.Linear(1, 2)

    def forward(self, x, padding):
        return self.head(self.attention(x, x, x, key_padding_mask=padding)[0][:, 0])


def test_masked_positions_are_ignored():
    padding, sequences = np.tile([False, False, True, True], (100, 1)), X[:, :, None]
    fitted = classifier(Attends).fit({"x": sequences, "padding": padding}, Y)
    other = np.where(padding[:, :, None], 9, sequences)
    np.testing.assert_allclose(
        *(fitted.predict_proba({"x": x, "padding": padding}) for x in (sequences, other)), 1e-5
    )


class Rescales(nn.Linear):
    def forward(self, x):
        return super().forward(x / 255 if x.dtype == torch.uint8 else x.float())


def test_pixels_are_read_in_their_range_and_other_values_are_not_rounded():
    pixels = (127 + 40 * X).clip(0, 255).astype(np.uint8)
    fitted = classifier(Rescales(4, 2)).fit(pixels, Y)
    np.testing.assert_allclose(*(fitted.predict_proba(x) for x in (pixels, pixels / 255)), 1e-5)


def test_large_doubles_reach_a_module_that_narrows_them_itself():
    class Times(nn.Linear):
        def forward(self, seconds):
            return super().forward((seconds - 1.7e9).float())

    assert classifier(Times(4, 2), max_iter=20).fit(1.7e9 + X, Y).score(1.7e9 + X, Y) > 0.9


class Counts(nn.Linear):
    """Its largest tensor is no layer's output."""

    def __init__(self, seen, width):
        super().__init__(4, 1)
        self.seen, self.width = seen, width

    def forward(self, x):
        self.seen(len(x))
        return super().forward(x.new_ones(len(x), self.width).mean(1, keepdim=True) * x)


@pytest.mark.parametrize(("batch_size", "width"), [(2, 1), (2, 10**6), (20, 10**5), (40, 10**5)])
def test_no_pass_takes_more_rows_than_a_batch_that_memory_bounds(batch_size, width):
    seen = set()
    params = {"module__seen": lambda rows: seen.add(rows), "module__width": width}
    model = regressor(Counts, batch_size=batch_size, grad_tol=1e-9, max_iter=1, **params)
    fit_quietly(model.set_params(optimizer=None, lr="auto", scoring="r2"), X, X[:, 0]).predict(X)
    assert max(seen) == batch_size


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("can't allocate memory: you tried")]
)
def test_running_out_of_memory_is_not_blamed_on_the_input_size(error):
    def fail(rows):
        raise error

    with pytest.raises(RuntimeError) as caught:
        regressor(Counts(fail, 1)).fit(X, Y)
    assert caught.value is error
