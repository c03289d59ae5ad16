"""The same module, Adam, batch size and epochs on CUDA: how many times faster than peers."""

import copy
from functools import partial

import torch
from epoch import EPOCHS, SmallCNN, SmallLSTM, data, ours, stock_skorch
from peers import UserNet, dense
from timing import race, show, speed_ups
from torch import nn


def by_hand(module, X, y, batch_size, device):
    """The data stays on the GPU, and nothing is read back."""
    module, X, y = copy.deepcopy(module).to(device), *(torch.tensor(a).to(device) for a in (X, y))
    optimizer = torch.optim.Adam(module.parameters())
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(X), device=device).split(batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(X[rows]), y[rows]).backward()
            optimizer.step()


def to_the_end(loop, *case):
    loop(*case, device="cuda")
    torch.cuda.synchronize()


def main():
    cases = {
        "50-128-128-5, batch 128": (dense(50, 128, 128, 5), *data((50,), 5), 128),
        "784-2048-2048-10, batch 1024": (
            dense(784, 2048, 2048, 10),
            *data((784,), 10, 50_000),
            1024,
        ),
        "own forward": (UserNet(50, 5), *data((50,), 5), 128),
        "small CNN": (SmallCNN(), *data((1, 28, 28), 10), 128),
        "small LSTM": (SmallLSTM(), *data((20, 8), 3), 128),
    }
    loops = {"ours": ours, "skorch": stock_skorch, "hand-written loop": by_hand}
    rows = {
        name: speed_ups(race({k: partial(to_the_end, loop, *case) for k, loop in loops.items()}, 3))
        for name, case in cases.items()
    }
    show(torch.cuda.get_device_name(), rows, min)


if __name__ == "__main__":
    main()
