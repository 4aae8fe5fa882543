"""A suite that was written for mpiexec. These two give each test the same verdict:

mpiexec -n 2 pytest
pytest --accel --accel-ranks 2 --accel-launcher mpi
"""

import pytest
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


@pytest.fixture(autouse=True)
def barrier():
    yield
    WORLD.barrier()


def test_all_reduce():
    assert WORLD.allreduce(WORLD.rank + 1) == sum(range(1, WORLD.size + 1))


@pytest.mark.parametrize("root", range(WORLD.size))
def test_broadcast(root):
    assert WORLD.bcast(WORLD.rank, root) == root


def test_gather():
    gathered = WORLD.gather(WORLD.rank)
    if WORLD.rank > 0:
        pytest.skip("only the root has the result")
    assert gathered == list(range(WORLD.size))


@pytest.mark.skipif(WORLD.size < 4, reason="needs two groups of two")
def test_split():
    assert WORLD.Split(WORLD.rank // 2).size == 2
