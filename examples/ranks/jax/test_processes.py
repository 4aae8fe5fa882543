import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils


def test_each_process_adds_its_device():
    assert jax.device_count() == jax.process_count() > 1


def test_all_gather():
    gathered = multihost_utils.process_allgather(np.array(jax.process_index()))
    assert gathered.tolist() == list(range(jax.process_count()))


def test_sum_over_all_processes():
    add = jax.pmap(lambda part: jax.lax.psum(part, "processes"), axis_name="processes")
    assert np.asarray(add(np.ones(1))).tolist() == [jax.process_count()]


def test_four_processes():
    if jax.process_count() < 4:
        pytest.skip("needs four processes")
    assert multihost_utils.broadcast_one_to_all(np.array(jax.process_index())) == 0
