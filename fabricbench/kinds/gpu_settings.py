"""The settings of `kind: gpu`."""

from typing import Annotated, Literal

from pydantic import Field

from fabricbench.kinds.check import CheckRun
from fabricbench.runner.probe.options import DEFAULT_SECONDS
from fabricbench.schema.fields import Bandwidth, Duration, Image, Number, Section, Text, shaped
from fabricbench.units import MINUTE

# No size is published for the image. NVIDIA's PyTorch images unpack to some 20 GB.
PULL_ALLOWANCE = 15 * MINUTE


class Floors(Section):
    matmul: Bandwidth | None = None
    """TFLOPS of the sustained bf16 matrix multiply."""
    memory: Bandwidth | None = None
    """GB/s of a copy within the GPU."""
    to_gpu: Bandwidth | None = None
    """GB/s of a copy from the host."""
    from_gpu: Bandwidth | None = None
    """GB/s of a copy to the host."""
    peer: Bandwidth | None = None
    """GB/s of a copy to the next GPU."""
    training: Bandwidth | None = None
    """Tokens a second of the training steps."""


class GpuRun(CheckRun):
    kind: Literal["gpu"]
    gpus_per_node: Number | None = Field(None, ge=1, le=16)
    """The GPUs of each node, on Slurm. On Kubernetes it tests all that the machine has."""
    image: Image | None = None
    """An image with PyTorch. Without it, NVIDIA's, or on Slurm the site's own `python`."""
    python: Annotated[Text, shaped(r"[\w/][\w./+@-]{0,511}", "a program's name or path")] = "python3"
    """The Python that has PyTorch."""
    duration: Duration = DEFAULT_SECONDS
    """How long the matrix multiply runs, up to an hour."""
    dcgm: Number | None = Field(None, ge=1, le=4)
    """Also run `dcgmi diag` at this level. It needs an `image` or `setup` that brings `dcgmi`."""
    floors: Floors = Field(default_factory=Floors)
    """What every GPU must reach, in place of its model's floors."""
    max_slowdown: float | None = Field(None, gt=0, lt=1)
    """The share by which a GPU may be slower than its like. Without it, each check has its own."""
    timeout: Duration | None = None
    """Limit on each of the two passes. Without it, the probe's own limits, which count `duration` and `dcgm`."""
    start_timeout: Duration = 20 * MINUTE + PULL_ALLOWANCE
    """Limit on pulling the image and on `setup`, counted from when the nodes are there."""
