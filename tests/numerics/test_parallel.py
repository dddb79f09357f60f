from threading import Barrier

import pytest
import torch

from recmodels.numerics.parallel import map_in_threads


@pytest.fixture
def four_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(thread_count)


def test_concurrent_calls_divide_the_threads_and_keep_their_order(four_threads):
    barrier = Barrier(2, timeout=60)

    def count_threads(label):
        barrier.wait()
        return label, torch.get_num_threads()

    assert map_in_threads(count_threads, "ab") == [("a", 2), ("b", 2)]
    assert torch.get_num_threads() == 4


def test_error_propagates_and_restores_the_thread_count(four_threads):
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda value: 1 / value, [1, 0, 2, 3])
    assert torch.get_num_threads() == 4
