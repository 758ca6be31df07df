"""A stack's configuration: read, validated as a whole, and frozen."""

from fabricbench.hardware.pools import Pool
from fabricbench.kinds.gpu_settings import GpuRun
from fabricbench.kinds.health import HealthRun
from fabricbench.kinds.nccl import NcclRun
from fabricbench.kinds.osu import OsuRun
from fabricbench.kinds.run import Run
from fabricbench.kinds.ucc import UccRun
from fabricbench.settings.load import read_stack_file, validate
from fabricbench.settings.secrets import PLACEHOLDER_PROJECT
from fabricbench.settings.stack import Settings

__all__ = [
    "PLACEHOLDER_PROJECT",
    "GpuRun",
    "HealthRun",
    "NcclRun",
    "OsuRun",
    "Pool",
    "Run",
    "Settings",
    "UccRun",
    "read_stack_file",
    "validate",
]

# The modules of version 1.0 are still found at their old paths.
__path__.append(f"{__path__[0]}/../v1/settings")
