"""Snapshots take no memory for frozen tensors, and are deep copies all the same."""

import copy
import gc
import pickle
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import At, may_not_learn, regressor, seeded, state_of, values
from torch import nn

from sklearn_estop._fast import onednn, private_api
from sklearn_estop._fast.plain import fingerprint
from sklearn_estop._fast.private_api import is_copy_on_write, same_memory
from sklearn_estop._model import snapshot
from sklearn_estop._model.snapshot import Snapshot, leaving_no_trace
from sklearn_estop._training.snapshot_file import FileSnapshot
from sklearn_estop._training.state import TrainState

X, Y = values()


def frozen_layer():
    return nn.Linear(64, 64, bias=False).requires_grad_(False)


def mostly_frozen(norm=False):
    middle = nn.BatchNorm1d(64) if norm else nn.Tanh()
    return nn.Sequential(nn.Linear(4, 64), frozen_layer(), middle, nn.Linear(64, 1))


def address(tensor):
    return torch._C._data_address(tensor)


@pytest.fixture(params=["in memory", "on disk"])
def take(request, tmp_path):
    if request.param == "in memory":
        return Snapshot
    return lambda module: FileSnapshot(module, None, tmp_path / "best.pt", 1)


def test_only_trained_weights_are_copied():
    module = mostly_frozen()
    module.register_buffer("table", torch.ones(2000))
    module[3].weight = nn.Parameter(torch.ones(64, 64))
    live = module.state_dict()
    for taken in Snapshot(module), Snapshot(module):
        shared = {key for key, kept in taken.state().items() if same_memory(kept, live.get(key))}
        assert shared == {"table", "1.weight"}


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda: nn.Conv2d(16, 16, 3), torch.ones(4, 16, 8, 8)),
        (lambda: nn.GRU(32, 32), torch.ones(3, 4, 32)),
        (lambda: nn.TransformerEncoderLayer(32, 4, batch_first=True), torch.ones(4, 3, 32)),
        (lambda: nn.Embedding(100, 32), torch.arange(9)),
    ],
    ids=["conv", "GRU", "attention", "embedding"],
)
def test_running_and_restoring_move_no_frozen_weight(take, build, x):
    module = build().requires_grad_(False)
    large = [weight for weight in module.parameters() if weight.nbytes >= 4096]
    before, taken = list(map(address, large)), take(module)
    for training in True, False:
        with leaving_no_trace(module):
            module.train(training)(x)
    fingerprint(module), take(module), taken.restore()
    assert not taken.weights_have_moved()
    assert list(map(address, large)) == before != []
    assert all(map(is_copy_on_write, large))


@may_not_learn
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize("callbacks", [None, [At(1, id)]])
def test_a_fit_never_copies_a_frozen_weight(monkeypatch, tmp_path, on_disk, norm, callbacks):
    monkeypatch.setattr(onednn, "gains_here", private_api.has_onednn_linear)
    monkeypatch.setattr(onednn, "_MULTIPLICATIONS", 1)
    places, take = set(), TrainState.take

    def noting(state, *arguments):
        kept = take(state, *arguments)
        places.add(address(state.net.module_[1].weight))
        places.add(address(kept.snapshot._glance()["1.weight"]))
        assert len((state.average and state.average._means) or []) in (0, 4 + 2 * norm)
        return kept

    monkeypatch.setattr(TrainState, "take", noting)
    folder, module = tmp_path if on_disk else None, seeded(lambda: mostly_frozen(norm))
    estimator = regressor(module, weight_averaging=True, snapshot_dir=folder, callbacks=callbacks)
    gc.disable()  # the module must be an ordinary one without its help
    try:
        weight = estimator.fit(X, Y).module_[1].weight
        assert not is_copy_on_write(weight)
    finally:
        gc.enable()
    assert places == {address(weight)}
    assert weight.resize_(128, 64).fill_(1).sum() == 128 * 64


EDITS = {
    "unfreeze": lambda layer: layer.requires_grad_(True),
    "in place": lambda layer: nn.init.eye_(layer.weight),
    "data": lambda layer: layer.weight.data.mul_(3),
    "new data": lambda layer: setattr(layer.weight, "data", -layer.weight.data),
    "load": lambda layer: layer.load_state_dict({"weight": torch.eye(64)}),
    "array": lambda layer: layer.weight.detach().numpy().fill(0.1),
    "pickle": pickle.dumps,
}


@may_not_learn
@given(
    edits=st.lists(
        st.tuples(
            st.integers(1, 5),
            st.sampled_from(list(EDITS)),
            st.sampled_from(["on_epoch_begin", "on_epoch_end"]),
        ),
        max_size=3,
    ),
    averaging=st.booleans(),
    on_disk=st.booleans(),
    norm=st.booleans(),
)
def test_a_fit_is_the_same_as_with_full_copies(tmp_path_factory, edits, averaging, on_disk, norm):
    def fit():
        fitted = regressor(
            seeded(lambda: mostly_frozen(norm)),
            callbacks=[
                (str(at), At(epoch, lambda net, how=how: EDITS[how](net.module_[1]), hook))
                for at, (epoch, how, hook) in enumerate(edits)
            ],
            max_iter=5,
            weight_averaging=averaging,
            snapshot_dir=tmp_path_factory.mktemp("fit") if on_disk else None,
        ).fit(X, Y)
        return fitted.best_iter_, list(fitted.validation_scores_), state_of(fitted.module_)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshot, "is_frozen", lambda *_: False)
        expected = fit()
    assert fit() == expected


def test_a_forward_that_writes_to_a_frozen_weight_leaves_no_trace():
    layer = nn.Embedding.from_pretrained(torch.ones(100, 16), max_norm=1)
    with leaving_no_trace(layer):
        assert layer(torch.tensor(0))[0] == pytest.approx(0.25)
    assert layer.weight.unique().tolist() == [1]


def test_snapshots_share_one_copy_where_a_read_sets_one_off():
    layer, taken = frozen_layer(), []
    for _ in range(3):
        taken.append(Snapshot(layer))
        layer.weight.data_ptr()
        assert not same_memory(layer.weight, taken[-1].state()["weight"])
    assert len({address(each.state()["weight"]) for each in taken}) == 1


def test_a_frozen_lstm_runs_without_a_copy():
    layer = nn.LSTM(32, 32).requires_grad_(False)
    taken = Snapshot(layer)
    layer(torch.ones(2, 3, 32))
    assert same_memory(layer.weight_hh_l0, taken.state()["weight_hh_l0"])


def test_the_next_snapshot_gives_back_a_needless_copy():
    layer = frozen_layer()
    first = Snapshot(layer)
    pickle.dumps(layer)
    assert not same_memory(layer.weight, first.state()["weight"])
    Snapshot(layer)
    assert same_memory(layer.weight, first.state()["weight"])


def mapped(tensor, folder):
    torch.save(tensor, folder / "weight.pt")
    return torch.load(folder / "weight.pt", mmap=True)


@pytest.mark.parametrize(
    "backed",
    [
        lambda tensor, _: torch.from_numpy(tensor.numpy()),
        lambda tensor, _: tensor.share_memory_(),
        mapped,
    ],
    ids=["NumPy", "shared", "file"],
)
def test_memory_that_is_not_torchs_own_is_copied_once(backed, tmp_path):
    layer = frozen_layer()
    layer.weight.data = backed(torch.ones(64, 64), tmp_path)
    first, second = Snapshot(layer), Snapshot(layer)
    assert first.state()["weight"] is second.state()["weight"]
    layer.weight.zero_()
    first.restore()
    assert layer.weight.sum() == 64 * 64


def test_an_array_from_before_the_snapshot_cannot_change_it(take):
    layer = frozen_layer()
    array = nn.init.ones_(layer.weight).numpy()
    taken = take(layer)
    array[:] = 2
    assert taken.weights_have_moved()
    taken.restore()
    assert np.unique(array).tolist() == [1]


def test_zeros_of_another_sign_are_other_bits():
    layer = frozen_layer()
    layer.weight.zero_()
    first = Snapshot(layer)
    layer.weight.neg_()
    assert Snapshot(layer).state()["weight"].signbit().all()
    assert not first.state()["weight"].signbit().any()


def test_a_layer_may_grow_its_buffer_in_place(take):
    class Bank(nn.Module):
        @torch.no_grad()
        def forward(self):
            self.rows.resize_(len(self.rows) + 1).fill_(2)

    bank = Bank()
    bank.register_buffer("rows", torch.ones(2000))
    taken = take(bank)
    bank()
    taken.restore()
    assert bank.rows.tolist() == [1] * 2000


@pytest.mark.parametrize(
    "change",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.bfloat16,
        torch.Tensor.bool,
        torch.Tensor.t,
        lambda tensor: tensor[32:],
        lambda tensor: (tensor * 1j).conj(),
        lambda tensor: tensor[0].expand(64, 64),
    ],
)
@pytest.mark.filterwarnings("ignore:Validating sparse tensor invariants")  # torch, as it loads
def test_buffers_of_any_kind_come_back(take, change):
    layer = nn.Module()
    layer.register_buffer("table", change(torch.rand(64, 64)))
    expected, taken = copy.deepcopy(layer.table), take(layer)
    layer.table.zero_()
    taken.restore()
    torch.testing.assert_close(layer.table, expected, rtol=0, atol=0)


def test_the_file_holds_the_whole_module_once(tmp_path):
    module = nn.Sequential(frozen_layer(), frozen_layer())
    module[1].weight = module[0].weight
    taken = FileSnapshot(module, None, tmp_path / "best.pt", 1)
    contents = torch.load(taken.path, weights_only=True)
    torch.testing.assert_close(contents["state_dict"], dict(module.state_dict()), rtol=0, atol=0)
    assert torch.equal(contents["state"]["1.weight"], module[0].weight)
    assert 1 < taken.path.stat().st_size / module[0].weight.nbytes < 1.5


def test_the_file_is_mapped_and_not_loaded(monkeypatch, tmp_path):
    module = mostly_frozen()
    expected = state_of(copy.deepcopy(module))
    taken = FileSnapshot(module, None, tmp_path / "best.pt", 1)
    monkeypatch.delattr(FileSnapshot, "state")
    module[0].weight.data.zero_()
    assert taken.weights_have_moved()
    taken.restore()
    assert state_of(module) == expected


def test_a_file_that_cannot_be_mapped_is_loaded(monkeypatch, tmp_path):
    def refuse(*_):
        raise RuntimeError("unable to mmap")

    module = mostly_frozen()
    expected = state_of(copy.deepcopy(module))
    taken = FileSnapshot(module, None, tmp_path / "fit" / "best.pt", 1)
    monkeypatch.setattr(torch.UntypedStorage, "from_file", refuse)
    shutil.rmtree(tmp_path / "fit", ignore_errors=True)
    module[0].weight.data.zero_()
    taken.restore()
    assert state_of(module) == expected


@pytest.mark.parametrize(
    "name",
    [
        "_lazy_clone",
        "_C._is_cow_tensor",
        "_C._data_address",
        "_C._construct_storage_from_data_pointer",
    ],
)
def test_without_a_private_name_a_snapshot_is_a_plain_copy(monkeypatch, take, name):
    monkeypatch.delattr(f"torch.{name}")
    monkeypatch.setattr(private_api, "has_copy_on_write", private_api.has_copy_on_write.__wrapped__)
    layer = frozen_layer()
    expected, taken = layer.weight.clone(), take(layer)
    layer.weight.data.zero_()
    assert taken.weights_have_moved()
    taken.restore()
    assert torch.equal(layer.weight, expected)
