"""A suite of several JAX processes. These two give each test the same verdict:

JAX_COORDINATOR_ADDRESS=127.0.0.1:29400 torchrun --nproc-per-node 2 -m pytest
pytest --accel --accel-ranks 2
"""

import os

import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def processes():
    # JAX finds the coordinator's address in the environment by itself.
    jax.distributed.initialize(
        num_processes=int(os.environ["WORLD_SIZE"]),
        process_id=int(os.environ["RANK"]),
        local_device_ids=int(os.environ["LOCAL_RANK"]),
    )
    yield
    jax.distributed.shutdown()
