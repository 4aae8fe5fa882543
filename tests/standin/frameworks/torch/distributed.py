import fakegpu
import fakeranks

import torch


def init_process_group(backend):
    cards = fakeranks.all_gather(fakegpu.use(torch._device))
    if backend == "nccl" and len(set(cards)) < len(cards) and not torch.FAULT:
        raise RuntimeError("Duplicate GPU detected")


def all_reduce(tensor):
    values = fakeranks.all_gather(tensor.value)
    if torch.FAULT != "no reduction":
        tensor.value = sum(map(float, values))


def destroy_process_group():
    pass
