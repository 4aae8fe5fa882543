"""A suite that was written for torchrun. These two give each test the same verdict:

torchrun --nproc-per-node 2 -m pytest
pytest --accel --accel-ranks 2
"""

import os

import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="session")
def device():
    if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda")


@pytest.fixture(scope="session", autouse=True)
def process_group(device):
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield
    dist.barrier()
    dist.destroy_process_group()
