"""A costly region shares its rows with a second thread. The process's threads show it."""

import os

import numpy as np
import pytest

from native.calls import dense, formula, random

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")

#: All the work is on the edges. The arrays are too small for their copying to want a thread.
MESSAGES = "torch.zeros_like(x).index_add(0, ends[0], self.message(x[ends[1]] - x[ends[0]]))"


def threads_after(model, *arrays):
    """A forked child has none of its parent's workers, and starts those that its call wants."""
    child = os.fork()
    if not child:
        count = 0
        try:
            model(*arrays)
            count = len(os.listdir("/proc/self/task"))
        finally:
            os._exit(count)
    return os.WEXITSTATUS(os.waitpid(child, 0)[1])


@pytest.mark.parametrize(("allowed", "edges", "taken"), [(2, 4000, 2), (1, 4000, 1), (2, 5, 1)])
def test_a_region_takes_a_second_thread_if_that_is_allowed_and_worth_it(
    load, allowed, edges, taken
):
    model = load(formula(MESSAGES, "x, ends", message=dense([3, 128, 128, 3])), threads=allowed)
    arrays = random(50, 3), np.random.default_rng(0).integers(0, 50, (2, edges))
    model(*arrays)
    assert threads_after(model, *arrays) == taken
