import numpy as np
import pytest

from everflow._src.data.stages.shuffle_buffer import Queue


@pytest.mark.parametrize("window", [1, 2, 5, 60, 1000])
def test_removing_in_bulk_equals_removing_one_by_one(window):
    generator = np.random.default_rng(window)
    queue, expected = Queue(), []
    for count in (3, 100, 700, 48, 1):
        fresh = generator.integers(0, 10**9, count + window)
        queue.extend(fresh)
        expected += fresh.tolist()
        places, taken = generator.integers(0, window, count), []
        for place in places:
            taken.append(expected[place])
            expected[place] = expected[0]
            del expected[0]
        assert queue.remove(places).tolist() == taken
        assert queue.items.tolist() == expected
