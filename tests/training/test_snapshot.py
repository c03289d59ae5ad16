"""A snapshot is a deep copy: it never aliases the module, and never changes."""

import copy
import pickle
import tempfile
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import Stateful, seeded, state_of, values
from torch import nn, optim

from sklearn_estop._model import frozen as frozen_copies
from sklearn_estop._model.snapshot import Snapshot
from sklearn_estop._training.optimizers import build_optimizer
from sklearn_estop._training.snapshot_file import FileSnapshot

X, Y = map(torch.from_numpy, values(12))
OPTIMIZERS = [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.LBFGS]


def frozen(state):
    return {k: v.numpy().tobytes() if torch.is_tensor(v) else repr(v) for k, v in state.items()}


def storages(tensors):
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if torch.is_tensor(tensor)}


class StepSnapshotRestore(RuleBasedStateMachine):
    state_of, frozen, storages = map(staticmethod, (state_of, frozen, storages))

    def __init__(self):
        super().__init__()
        self.taken = []
        self.folder = tempfile.TemporaryDirectory()

    def teardown(self):
        self.folder.cleanup()

    @initialize(kinds=st.sets(st.sampled_from(Stateful.KINDS)), kind=st.sampled_from(OPTIMIZERS))
    def build(self, kinds, kind):
        self.module = seeded(lambda: Stateful(kinds))
        options = {"lr": 0.01} | ({"max_iter": 2} if kind is optim.LBFGS else {})
        groups = [{"params": list(self.module.parameters())}]
        self.optimizer = build_optimizer(kind, groups, options, sparse_grads=False)

    @rule()
    def step(self):
        def closure():
            self.module.zero_grad()
            loss = (self.module(X)[:, 0] - Y).square().mean()
            loss.backward()
            return loss

        before = self.state_of(self.module)
        seeded(lambda: self.optimizer.step(closure))
        assert self.state_of(self.module) != before, "the optimizer lost hold of the weights"

    @rule(on_disk=st.booleans())
    def snapshot(self, on_disk):
        path = Path(self.folder.name, f"{len(self.taken)}.pt")
        taken = FileSnapshot(self.module, None, path, 1) if on_disk else Snapshot(self.module)
        self.taken.append((taken, self.frozen(taken.state()), self.state_of(self.module)))

    @precondition(lambda self: self.taken)
    @rule(choice=st.integers(0, 9))
    def restore(self, choice):
        taken, _, expected = self.taken[choice % len(self.taken)]
        taken.restore()
        assert self.state_of(self.module) == expected, "not restored"
        tied = self.module.first.weight is self.module.second.weight
        assert tied == ("tied" in self.module.kinds)

    @invariant()
    def no_snapshot_aliases_or_changes(self):
        live = self.storages([*self.module.parameters(), *self.module.buffers()])
        for taken, contents, _ in self.taken:
            state = taken.state()
            assert not self.storages(state.values()) & live, "aliased"
            assert self.frozen(state) == contents, "changed"


EDITS = {
    "in place": lambda layer: layer.weight.add_(0.1),
    "data": lambda layer: layer.weight.data.mul_(0.9),
    "view": lambda layer: layer.weight[0].neg_(),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.flip(0)),
    "load": lambda layer: layer.load_state_dict({"weight": layer.weight / 2}, strict=False),
    "forward": lambda layer: nn.functional.embedding(torch.arange(4), layer.weight, max_norm=0.1),
    "only the address": lambda layer: layer.weight.data_ptr(),
}


class FreezeAndEdit(StepSnapshotRestore):
    """Looks only at clones, as `numpy` and `data_ptr` would end the sharing that it tests."""

    layers = st.sampled_from(["first", "second"])

    def __init__(self):
        super().__init__()
        self.arrays = []

    def state_of(self, module):
        return state_of(copy.deepcopy(module))

    def frozen(self, state):
        return frozen(copy.deepcopy(state))

    def storages(self, tensors):
        return {tensor.untyped_storage() for tensor in tensors if torch.is_tensor(tensor)}

    @initialize(kinds=st.sets(st.sampled_from(Stateful.KINDS)), kind=st.sampled_from(OPTIMIZERS))
    def build(self, kinds, kind):
        super().build(kinds, kind)
        self.module.first.requires_grad_(False)

    @rule(name=layers, trained=st.booleans())
    def freeze_or_unfreeze(self, name, trained):
        getattr(self.module, name).requires_grad_(trained)

    @rule(name=layers, how=st.sampled_from(list(EDITS)))
    def edit(self, name, how):
        with torch.no_grad():
            EDITS[how](getattr(self.module, name))

    @rule(name=layers)
    def edit_through_arrays(self, name):
        self.arrays.append(getattr(self.module, name).weight.detach().numpy())
        for array in self.arrays:
            array += 0.1

    @precondition(lambda self: self.taken)
    @rule(choice=st.integers(0, 9))
    def drop(self, choice):
        del self.taken[choice % len(self.taken)]

    @invariant()
    def moves_are_seen(self):
        now = self.state_of(self.module)
        for taken, _, then in self.taken:
            moved = any(now[name] != then[name] for name, _ in self.module.named_parameters())
            assert taken.weights_have_moved() == moved, "misjudged"


def run_machine(machine=StepSnapshotRestore, **options):
    chosen = settings(stateful_step_count=15, report_multiple_bugs=False, **options)
    run_state_machine_as_test(machine, settings=chosen)


def test_steps_snapshots_and_restores_in_any_order():
    run_machine()


def test_freezing_and_editing_in_any_order(monkeypatch):
    monkeypatch.setattr(frozen_copies, "_LEAST_BYTES", 1)
    run_machine(FreezeAndEdit, max_examples=4 * settings().max_examples)


def test_the_machine_catches_a_copy_that_trusts_a_frozen_weight(monkeypatch):
    monkeypatch.setattr(frozen_copies, "_LEAST_BYTES", 1)
    monkeypatch.setattr(frozen_copies, "copy_on_write", torch.Tensor.detach)
    monkeypatch.setattr(FreezeAndEdit, "storages", lambda self, tensors: set())
    with pytest.raises(AssertionError, match=r"changed|misjudged"):
        run_machine(FreezeAndEdit, max_examples=300, phases=[Phase.generate])


def plain_state_dict(self, state):
    self._state = self._layers[""].state_dict()


def copied_state_dict(self, state):
    self._state = copy.deepcopy(self._layers[""].state_dict())


def shared_extra_state(self, state):
    self._state = {k: v.clone() if torch.is_tensor(v) else v for k, v in state.items()}


@pytest.mark.parametrize(
    ("keep", "complaint"),
    [
        (plain_state_dict, "aliased"),
        (copied_state_dict, "not restored"),  # it leaves out non-persistent buffers
        (shared_extra_state, "changed"),
    ],
)
def test_the_machine_catches_a_lesser_copy(monkeypatch, keep, complaint):
    monkeypatch.setattr(Snapshot, "_keep", keep)
    with pytest.raises(AssertionError, match=complaint):
        run_machine(max_examples=300, phases=[Phase.generate])


def test_buffers_that_were_since_set_or_resized_come_back():
    module = nn.Linear(1, 1)
    module.register_buffer("cache", None)
    module.register_buffer("queue", torch.ones(2))
    taken = Snapshot(module)
    module.cache, module.queue = torch.ones(1), torch.zeros(5)
    taken.restore()
    assert module.cache is None
    assert module.queue.tolist() == [1, 1]


def test_the_criterion_is_part_of_the_snapshot():
    criterion = nn.PReLU(init=0.5)
    taken = Snapshot(nn.Linear(1, 1), criterion)
    nn.init.zeros_(criterion.weight)
    taken.restore()
    assert criterion.weight.item() == 0.5


def test_extra_state_of_any_class_leaves_the_file_safe_to_load(tmp_path):
    layer = Stateful()
    layer.extra = Fraction(1, 3)
    taken = FileSnapshot(nn.Sequential(layer, layer), None, tmp_path / "best.pt", 7)
    contents = torch.load(taken.path, weights_only=True)
    assert (contents["format_version"], contents["epoch"]) == (1, 7)
    assert pickle.loads(contents["pickled_extra_state"]["0._extra_state"]) == Fraction(1, 3)
    layer.extra = None
    taken.restore()
    assert layer.extra == Fraction(1, 3)
