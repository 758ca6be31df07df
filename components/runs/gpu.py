"""A check of every GPU of every node."""

from typing import TypedDict

import pulumi

from ..checker import Checker
from .args import CheckOptions, CommonSettings
from .attempt import of_kind
from .run import Run


class FloorsArgs(TypedDict, total=False):
    matmul: float
    """TFLOPS of the sustained bf16 matrix multiply."""
    memory: float
    """GB/s of a copy within the GPU."""
    to_gpu: float
    """GB/s of a copy from the host."""
    from_gpu: float
    """GB/s of a copy to the host."""
    peer: float
    """GB/s of a copy to the next GPU."""
    training: float
    """Tokens a second of the training steps."""


class GpuCheckArgs(CommonSettings, CheckOptions, total=False):
    gpus_per_node: int
    """The GPUs of each node. Required on Slurm."""
    image: pulumi.Input[str]
    """An image with PyTorch. Without it, NVIDIA's, or on Slurm the site's own `python`."""
    python: pulumi.Input[str]
    """The Python that has PyTorch. Without it, `python3`."""
    duration: str
    """How long the matrix multiply runs, up to an hour. Without it, 20s."""
    dcgm: int
    """Also run `dcgmi diag` at this level, 1 to 4. It needs an `image` or `setup` that brings `dcgmi`."""
    floors: FloorsArgs
    """What every GPU must reach. Without it, its model's floors."""
    max_slowdown: float
    """The share by which a GPU may be slower than its like. Without it, each check has its own."""
    timeout: str
    """Limit on each of the two passes. Without it, the probe's own limits, which count `duration` and `dcgm`."""
    start_timeout: str
    """Limit on pulling the image and on `setup`, counted from when the nodes are there. Without it, 35m."""


class GpuCheck(Run):
    """Loads and checks every GPU of a pool's nodes at once, judges each against its like, and labels the nodes."""

    def __init__(self, name: str, args: GpuCheckArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, of_kind("gpu", Checker(self, name), args, GpuCheckArgs), opts)
