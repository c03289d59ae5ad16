"""Keeps a small fit to one thread, without slowing the rest of the process."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import torch


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread here, so that sums round alike in every process."""
    if (threads := torch.get_num_threads()) == 1:
        yield
        return
    # Torch's call sets the count of its own thread, and the one that new threads start with.
    spare_new_threads = Thread(target=torch.set_num_threads, args=[threads])
    try:
        torch.set_num_threads(1)
        spare_new_threads.start()
        spare_new_threads.join()
        yield
    finally:
        torch.set_num_threads(threads)
