import os

import pytest
import torch
import torch.distributed as dist

RANKS = int(os.environ["WORLD_SIZE"])


def test_all_reduce(device):
    total = torch.tensor(dist.get_rank() + 1, device=device)
    dist.all_reduce(total)
    assert total.item() == sum(range(1, RANKS + 1))


@pytest.mark.parametrize("source", range(RANKS))
def test_broadcast(source, device):
    value = torch.tensor(dist.get_rank(), device=device)
    dist.broadcast(value, source)
    assert value.item() == source


def test_gradients_are_averaged(device):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
    model(torch.tensor([float(dist.get_rank())], device=device)).backward()
    assert model.module.weight.grad.item() == pytest.approx((RANKS - 1) / 2)


def test_only_the_first_rank_saves(tmp_path):
    if dist.get_rank() > 0:
        pytest.skip("only rank 0 saves")
    torch.save(torch.ones(2), tmp_path / "checkpoint")
    assert torch.load(tmp_path / "checkpoint").sum() == 2


@pytest.mark.skipif(RANKS < 4, reason="needs two groups of two")
def test_subgroups():
    group, _ = dist.new_subgroups(2)
    assert dist.get_world_size(group) == 2
