"""Fails when one of torch's private names that the package uses changes."""

import re
from pathlib import Path

import pytest
import torch
from support import python
from torch import nn, optim
from torch.nn.modules import module as global_hooks
from torch.optim import optimizer as global_step_hooks

import sklearn_estop
from sklearn_estop._fast import private_api
from sklearn_estop._training.optimizers import build_optimizer

aten = torch.ops.aten


def test_no_other_file_uses_torchs_private_names():
    private = re.compile(r"\b(torch|nn)(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_[a-zA-Z]")
    sources = Path(sklearn_estop.__file__).parent.rglob("*.py")
    assert [p.name for p in sources if private.search(p.read_text("utf-8"))] == ["private_api.py"]


def test_this_torch_has_every_name():
    assert private_api.available()
    assert private_api.has_copy_on_write()


@pytest.mark.parametrize("written", [0, 1])
def test_a_copy_on_write_shares_memory_until_either_is_written_to(written):
    pair = [torch.ones(3)]
    pair.append(private_api.copy_on_write(pair[0]))
    assert private_api.same_memory(*pair)
    assert not private_api.same_memory(pair[0][:2], pair[1][1:])
    pair[written].data.zero_()
    assert not private_api.same_memory(*pair)
    assert (pair[written].sum(), pair[1 - written].sum()) == (0, 3)


def test_the_last_holder_of_the_memory_takes_it_over():
    tensor = torch.ones(3)
    address = tensor.data_ptr()
    private_api.copy_on_write(tensor)
    assert private_api.is_copy_on_write(tensor)
    assert tensor.data_ptr() == address
    assert not private_api.is_copy_on_write(tensor)


def test_a_stand_in_for_reading_sets_off_no_copy():
    tensor = torch.arange(6.0).view(2, 3)
    address, twin = tensor.data_ptr(), private_api.copy_on_write(tensor)
    whole, column, other = private_api.for_reading([tensor, tensor[:, 1], None])
    assert (whole.data_ptr(), column.tolist(), other) == (address, [1, 4], None)
    assert private_api.same_memory(tensor, twin)


def test_batch_norm_is_the_base_of_every_kind():
    kinds = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LazyBatchNorm1d, nn.SyncBatchNorm
    assert all(issubclass(kind, private_api.BatchNorm) for kind in kinds)
    assert not issubclass(nn.InstanceNorm1d, private_api.BatchNorm)


def test_the_list_kernels():
    tensors = [torch.zeros(2)]
    private_api.copy_each(tensors, [torch.tensor([2.0, 4.0])])
    private_api.lerp_each(tensors, [torch.tensor([6.0, 4.0])], 0.25)
    assert [norm.item() for norm in private_api.norm_each(tensors)] == [5]


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_the_fused_kernels_take_one_step(kind):
    kernel = private_api.fused_adam(decoupled=kind is optim.AdamW)
    ours, theirs, grad = torch.ones(2), torch.ones(2), torch.tensor([1.0, -3.0])
    shared = {"lr": 0.1, "weight_decay": 0.5, "eps": 1e-8, "amsgrad": False, "maximize": False}
    moments = [torch.zeros(2)], [torch.zeros(2)], []
    kernel([ours], [grad], *moments, [torch.ones(())], beta1=0.9, beta2=0.999, **shared)
    theirs.grad = grad
    kind([theirs], **shared).step()
    torch.testing.assert_close(ours, theirs)


def test_the_listener_hears_both_passes():
    heard, x = [], torch.ones(2, requires_grad=True)
    with private_api.intercepting(lambda op, args, kwargs: heard.append(op) or op(*args, **kwargs)):
        torch.autograd.grad(x.tanh().sum(), x)
    assert {aten.tanh.default, aten.tanh_backward.default} <= set(heard)


def test_operator_schemas():
    assert private_api.changes_its_arguments(aten.add_.Tensor)
    assert not private_api.changes_its_arguments(aten.add.Tensor)
    kernel, names = private_api.out_variant(aten.neg.default)
    out = torch.zeros(1)
    kernel(torch.ones(1), out=out)
    assert (names, out.item()) == (["out"], -1)
    assert private_api.out_variant(aten.clone.default) is None


def test_own_tensors_include_unset_and_non_persistent_ones():
    layer = nn.Linear(1, 1, bias=False)
    layer.register_buffer("cache", torch.ones(1), persistent=False)
    assert private_api.own_tensors(layer) == {
        "weight": layer.weight,
        "bias": None,
        "cache": layer.cache,
    }


def test_own_layers_include_repeats():
    layer = nn.ReLU()
    assert private_api.own_layers(nn.Sequential(layer, layer)) == {"0": layer, "1": layer}


def test_below_autograd_a_weight_is_an_ordinary_tensor():
    weight, guard = nn.Parameter(torch.ones(1)), private_api.below_autograd()
    with guard:
        assert not weight.add_(1).exp().requires_grad
    assert (weight.item(), weight.exp().requires_grad) == (2, True)


def test_moved_values_reach_views_and_arrays():
    target, new = torch.zeros(2), torch.ones(2)
    view, address, move = target[1:], new.data_ptr(), private_api.move_into(target)
    move(new)
    assert view.item() == 1
    assert target.data_ptr() == address
    array = target.numpy()
    move(torch.full([2], 2.0))
    assert array.tolist() == [2, 2]


def test_every_way_to_hook_a_layer_is_seen():
    layer = nn.Linear(1, 1)
    running = re.compile("register_(module_)?(forward|full_backward).*hook")
    ways = [getattr(o, n) for o in (layer, global_hooks) for n in dir(o) if running.fullmatch(n)]
    assert len(ways) == 8
    ways += [layer.bias.register_hook, layer.bias.register_post_accumulate_grad_hook]
    with pytest.MonkeyPatch.context() as patch:  # registering one sets this flag for good
        patch.setattr(global_hooks, "_global_is_full_backward_hook", None)
        for register in ways:
            assert not private_api.has_hooks(layer)
            with register(print):
                assert private_api.has_hooks(layer)


def test_a_hook_on_an_inner_layers_input_or_output_is_seen():
    module = nn.Sequential(nn.Sequential(layer := nn.Linear(1, 1)))
    for register in (layer.register_forward_pre_hook, layer.register_forward_hook):
        assert not private_api.is_watched(module)
        with register(print):
            assert private_api.is_watched(module)


def test_a_layer_that_is_compiled_in_place_is_seen():
    layer = nn.Linear(1, 1)
    assert not private_api.is_compiled(layer)
    layer.compile(backend="eager")
    assert private_api.is_compiled(layer)


def test_every_way_to_hook_a_step_is_seen():
    optimizer = optim.Adam([torch.ones(1)])
    for register in (
        optimizer.register_step_pre_hook,
        optimizer.register_step_post_hook,
        global_step_hooks.register_optimizer_step_pre_hook,
        global_step_hooks.register_optimizer_step_post_hook,
    ):
        assert not private_api.has_step_hooks(optimizer)
        with register(print):
            assert private_api.has_step_hooks(optimizer)


def test_a_scheduler_believes_that_the_optimizer_has_stepped():
    unmarked, marked = (optim.Adam([torch.ones(1)]) for _ in range(2))
    with pytest.warns(UserWarning, match="before `optimizer.step"):
        optim.lr_scheduler.StepLR(unmarked, 1).step()
    private_api.mark_as_stepped(marked)
    optim.lr_scheduler.StepLR(marked, 1).step()


def test_an_optimizer_built_without_dynamo_is_an_ordinary_one():
    groups, options = [{"params": [torch.ones(1)]}], {"lr": 0.5, "fused": True}
    built = build_optimizer(optim.AdamW, groups, options, sparse_grads=False)
    assert vars(built) == vars(optim.AdamW(groups, **options))


def test_default_fits_do_not_import_dynamo():
    script = """
import pickle, sys
from sklearn.datasets import load_iris
from sklearn_estop import EarlyStoppingClassifier
X, y = load_iris(return_X_y=True)
fitted = EarlyStoppingClassifier(max_iter=12, warm_start=True, random_state=0).fit(X, y)
pickle.loads(pickle.dumps(fitted)).fit(X, y).partial_fit(X, y).predict(X)
print("torch._dynamo" in sys.modules)
"""
    assert python("-c", script) == "False\n"
