"""Settings of one run, by kind."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from fabricbench.settings.fields import (
    Bandwidth,
    CommaList,
    Duration,
    Environment,
    Image,
    LabelKey,
    Lines,
    Mask,
    NodeName,
    Number,
    Section,
    Size,
    Text,
    dns_label,
    one_of,
    shaped,
)
from fabricbench.settings.pools import MAX_NODES
from fabricbench.units import GIB, HOUR, KIB, MIB, MINUTE

NCCL_COLLECTIVES = (
    *("all_gather", "all_reduce", "reduce_scatter", "alltoall", "alltoallv", "broadcast"),
    *("reduce", "gather", "scatter", "sendrecv", "hypercube"),
)
UCC_COLLECTIVES = (
    *("allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "barrier", "bcast", "gather"),
    *("gatherv", "reduce", "reduce_scatter", "reduce_scatterv", "scatter", "scatterv"),
)
UCC_ELEMENT_BYTES = {
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64, 128)},
    **{"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8},
}
OSU_BENCHMARKS = ("osu_latency", "osu_bw", "osu_allreduce")
Pairing = Literal["random", "intraRack", "interRack", "interBlock"]
Launcher = Literal["mpirun", "flux"]
NcclCollective = Annotated[str, one_of(NCCL_COLLECTIVES, suffix="perf")]
Directory = Annotated[Text, shaped(r"/[^=:]*", "an absolute path")]


class Run(Section):
    name: Annotated[str, dns_label(32)]
    """The run's identity."""
    kind: str
    """`nccl` (the default), `health`, `osu` or `ucc`."""
    pool: Annotated[tuple[Text, ...], CommaList] = Field((), validation_alias=AliasChoices("pool", "pools"))
    """The pool to run on, or several to spread the run evenly over. Slurm runs name none."""
    nodes: Number | None = Field(None, ge=1, le=MAX_NODES)
    """Without it: all of the pool, or two on Slurm and for OSU's two-rank tests."""
    gpus_per_node: Number | None = Field(None, ge=0, le=16)
    """GPUs to use on each node, one rank each. Without it: all for NCCL, one rank a node otherwise."""
    min_bytes: Size
    """The smallest message."""
    max_bytes: Size
    """The largest message."""
    warmup_iters: Number = Field(5, ge=0, le=1_000_000)
    """Untimed iterations at each size."""
    iters: Number = Field(20, ge=1, le=1_000_000)
    """Timed iterations at each size."""
    repeats: Number = Field(1, ge=1, le=100)
    """Separate launches, reported as median and spread."""
    env: Environment = Field(default_factory=dict)
    """Variables for every rank. They win over the vendor's profile."""
    cpus: Annotated[Text, shaped(r"none|\d+(-\d+)?(,\d+(-\d+)?)*", "a list such as 0-7,32 or none")] | None = None
    """CPUs to pin the ranks to, or `none`. Without it, those the transport leaves free."""
    image: Image | None = None
    """The image with the binaries; it needs `sshd`, `ssh` and Open MPI. On Slurm, a Pyxis image."""
    bin_dir: Directory | None = None
    """Where the binaries are. Without it: the default image's folder, else `PATH`."""
    setup: Annotated[tuple[Text, ...], Lines] = ()
    """Shell commands run first in each pod. What they export reaches the ranks."""
    privileged: bool = False
    """Run the pods privileged, as some InfiniBand clusters need."""
    resources: dict[LabelKey, Number] = Field(default_factory=dict)
    """Further extended resources for each pod, such as an RDMA device."""
    only_healthy_nodes: bool = False
    """Use only the nodes that passed an earlier health check of this pool."""
    timeout: Duration = 30 * MINUTE
    """Limit on the measuring, counted from when all peers answer. A soak's length is added."""
    start_timeout: Duration = 20 * MINUTE
    """Limit on pulling images, node software, sidecar and `setup`, counted from when the nodes are there."""
    baseline: Text | None = None
    """A saved result or log to compare with. A regression beyond the noise fails."""
    user: Text | None = None
    """Who ran it, recorded in the result."""
    version: Text | None = None
    """A version label, recorded in the result."""


class Collective(Section):
    name: NcclCollective
    """An nccl-tests binary, with or without `_perf`."""
    mask: Mask = 0
    """Ranks with equal `rank AND mask` form a group: `0x7` gives eight rails."""
    min_busbw: Bandwidth | None = None
    """This collective's own floor, in place of the run's."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class NcclTestsRun(Run):
    """What the two kinds that launch nccl-tests have in common."""

    plugin_image: Image | None = None
    """Install this NCCL plugin in each pod, in place of the node's."""
    sidecar_image: Image | None = None
    """Another RxDM image. Without it, the plugin's partner."""
    sidecar_flags: Annotated[tuple[Text, ...], Lines] | None = None
    """Other RxDM arguments."""


class NcclRun(NcclTestsRun):
    kind: Literal["nccl"] = "nccl"
    collectives: Annotated[tuple[Collective, ...], CommaList] = Field(
        default_factory=lambda: (Collective(name="all_gather"), Collective(name="all_reduce")),
        min_length=1,
        max_length=32,
    )
    """Names, or objects with `name` and `mask`, run in order."""
    min_bytes: Size = MIB
    max_bytes: Size = 8 * GIB
    step_factor: Number = Field(2, ge=2, le=1024)
    """Each size is this many times the last."""
    min_busbw: Bandwidth | None = None
    """GB/s that the largest size must reach. Without it, the published floor where one applies."""
    scaling: bool = False
    """Sweep at 2, 4, 8 and so on nodes up to all of them, taken in topology order."""
    soak: Duration | None = None
    """Keep repeating for this long, and fail if bandwidth drifts down."""
    max_drift: float = Field(0.05, gt=0, lt=1)
    """The share of its bandwidth that a soak may lose between its first third and its last."""
    telemetry: bool = False
    """Run each rank under Nsight Systems, with the traces going to the bucket."""


class HealthRun(NcclTestsRun):
    kind: Literal["health"]
    collective: NcclCollective = "all_gather"
    """What each pair runs."""
    min_bytes: Size = 2 * GIB
    max_bytes: Size = 8 * GIB
    repeats: Number = Field(3, ge=1, le=100)
    timeout: Duration = HOUR
    pair_timeout: Duration = 10 * MINUTE
    """Limit on one pair's launches."""
    min_busbw: Bandwidth | None = None
    """GB/s that a pair's mean must reach. Without it: the published floor, else the fleet sets the bar."""
    pairing: Annotated[Pairing, one_of(get_args(Pairing))] = "random"
    """Who meets whom in the first round."""
    second_pass: bool = True
    """Test suspects further. Without it they stay inconclusive."""
    validity_hours: Number = Field(24, ge=0, le=24 * 365)
    """A node that passed within this many hours is not tested again."""
    dry_run: bool = True
    """Write labels but no taints."""
    max_tainted_share: float = Field(0.25, ge=0, le=1)
    """If more of the fleet than this would be tainted, none is."""
    opt_in: bool | None = None
    """Test only nodes labelled `aiinfra/nccl-healthcheck-test=true`. On by default on existing clusters."""
    only_nodes: Annotated[tuple[NodeName, ...], CommaList] = Field((), max_length=MAX_NODES)
    """Test these nodes alone. Naming a node opts it in."""
    exclude_nodes: Annotated[tuple[NodeName, ...], CommaList] = Field((), max_length=MAX_NODES)
    """Leave these nodes out."""
    seed: Number = 0
    """Another value draws other pairs."""


class Variant(Section):
    name: Annotated[Text, shaped(r"\w[\w.+-]{0,31}", "at most 32 letters, digits, dots and dashes")]
    """The column's title in the report."""
    path: Annotated[tuple[Directory, ...], CommaList] = ()
    """Put first on `PATH`."""
    library_path: Annotated[tuple[Directory, ...], CommaList] = ()
    """Put first on `LD_LIBRARY_PATH`."""
    bin_dir: Directory | None = None
    """This MPI's own build of the binaries. Without it, the run's."""
    env: Environment = Field(default_factory=dict)
    """Variables such as `UCX_TLS` and `UCX_NET_DEVICES`."""
    pmi: Annotated[str, shaped(r"[\w,-]+", "a PMI's name, such as pmix")] | None = None
    """Flux's `-o pmi=`, or Slurm's `--mpi=`."""


def _osu_name(value: object) -> str:
    text = str(value).strip().lower()
    return text if text.startswith("osu") else f"osu_{text}"


class OsuRun(Run):
    kind: Literal["osu"]
    benchmark: Annotated[str, one_of(OSU_BENCHMARKS), BeforeValidator(_osu_name)] = "osu_latency"
    """`osu_latency`, `osu_bw` or `osu_allreduce`."""
    min_bytes: Size = 1
    max_bytes: Size = 4 * MIB
    warmup_iters: Number = Field(10, ge=0, le=1_000_000)
    iters: Number = Field(200, ge=1, le=1_000_000)
    variants: tuple[Variant, ...] = Field((), max_length=8)
    """MPI installations to set side by side."""
    memory: Annotated[Literal["host", "cuda"], one_of(("host", "cuda"))] = "host"
    """Where the buffers are."""
    validate_data: bool = False
    """Check the data. It needs OSU 5.9 or later and changes the timing."""
    launcher: Annotated[Launcher, one_of(get_args(Launcher))] = "mpirun"
    """`flux` runs in a MiniCluster, `mpirun` in a plain Job."""
    interactive: bool = False
    """Leave the MiniCluster running, measure nothing, and export the commands that attach to it."""

    @property
    def two_ranks(self) -> bool:
        return self.benchmark != "osu_allreduce"


class UccRun(Run):
    kind: Literal["ucc"]
    collective: Annotated[str, one_of(UCC_COLLECTIVES)] = "allreduce"
    """`-c`."""
    min_bytes: Size = 2 * KIB
    max_bytes: Size = 64 * MIB
    warmup_iters: Number = Field(20, ge=0, le=1_000_000)
    iters: Number = Field(200, ge=1, le=1_000_000)
    step_factor: Number = Field(2, ge=2, le=1024)
    """Each size is this many times the last."""
    datatype: Annotated[str, one_of(UCC_ELEMENT_BYTES)] = "float32"
    """`-d`. Sizes stay bytes, and are turned into element counts."""
    op: Annotated[str, one_of(("sum", "prod", "min", "max", "avg"))] = "sum"
    """`-o`."""
    memory: Annotated[str, one_of(("host", "cuda", "cuda-mng", "rocm"))] = "host"
    """`-m`."""
    in_place: bool = False
    """`-i`."""
    persistent: bool = False
    """`-p`."""
    triggered: bool = False
    """`-T`."""
    min_busbw: Bandwidth | None = None
    """GB/s that the largest size must reach."""


RUN_KINDS: dict[str, type[Run]] = {"nccl": NcclRun, "health": HealthRun, "osu": OsuRun, "ucc": UccRun}


def _name_the_kind(data: Any) -> Any:
    if isinstance(data, dict):
        return {**data, "kind": str(data.get("kind") or "nccl").strip().lower()}
    return data


AnyRun = Annotated[NcclRun | HealthRun | OsuRun | UccRun, Field(discriminator="kind"), BeforeValidator(_name_the_kind)]
