"""A few steps of a small transformer on made-up text, in data parallel over a node's GPUs."""

from __future__ import annotations

import math
import os
import time

import torch
from torch import distributed, nn

from .workers import Answer

# Large enough that the GPU sets the pace and not Python, and small enough for an eighth of a G4's GPU.
_WIDTH, _HEADS, _LAYERS, _VOCABULARY = 2048, 16, 4, 8192
_BATCH, _LENGTH = 8, 1024
_WARM_UP_STEPS, _STEPS = 5, 30
# Nothing leaves the node, so the fabric's plugin and NICs stay out of it. The user's own values win.
_WITHIN_THE_NODE = {
    "NCCL_NET_PLUGIN": "none",
    "NCCL_TUNER_PLUGIN": "none",
    "NCCL_IB_DISABLE": "1",
    "NCCL_SOCKET_IFNAME": "lo",
}


def train(device: torch.device, rank: int, ranks: int, meeting_file: str) -> Answer:
    """The speed is one GPU's share. The digest is of the weights, which all ranks must end with alike."""
    for name, value in _WITHIN_THE_NODE.items():
        os.environ.setdefault(name, value)
    distributed.init_process_group("nccl", init_method=f"file://{meeting_file}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(_transformer(device), device_ids=[device])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.manual_seed(rank)
    tokens = torch.randint(_VOCABULARY, (_BATCH, _LENGTH), device=device)

    def steps(count: int) -> float:
        for _ in range(count):
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return float(loss.detach())

    first = steps(1)
    steps(_WARM_UP_STEPS)
    began = time.monotonic()
    last = steps(_STEPS)
    seconds = time.monotonic() - began
    if not (math.isfinite(last) and last < first):
        raise ArithmeticError(f"the loss went from {first:.3g} to {last:.3g}, and should have fallen")
    bits = sum(int(weights.detach().view(torch.int32).sum()) for weights in model.parameters())
    return {"value": _STEPS * _BATCH * _LENGTH / seconds, "digest": f"{bits % 2**64:016x}"}


def _transformer(device: torch.device) -> nn.Module:
    """It learns to repeat its input, which takes only a few steps."""
    layers = (
        nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, 0.0, batch_first=True, norm_first=True, device=device)
        for _ in range(_LAYERS)
    )
    return nn.Sequential(
        nn.Embedding(_VOCABULARY, _WIDTH, device=device),
        *layers,
        nn.LayerNorm(_WIDTH, device=device),
        nn.Linear(_WIDTH, _VOCABULARY, device=device),
    )
