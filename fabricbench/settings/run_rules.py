"""Runs that could not work on what they were given."""

import math
from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from fabricbench.errors import suggest
from fabricbench.settings.problem import Problem
from fabricbench.settings.runs import (
    UCC_ELEMENT_BYTES,
    HealthRun,
    NcclRun,
    NcclTestsRun,
    OsuRun,
    Run,
    UccRun,
)
from fabricbench.settings.stack import Settings
from fabricbench.transports import TCPXO
from fabricbench.units import GIB, MIB, count, format_duration, format_size

_ONLY_KUBERNETES = {
    *("pool", "setup", "privileged", "resources", "only_healthy_nodes", "start_timeout", "scaling"),
    *("telemetry", "plugin_image", "sidecar_image", "sidecar_flags", "launcher", "interactive"),
}


def run_problems(settings: Settings, run: Run) -> Iterator[Problem]:
    """Paths are relative to the run."""
    earlier = settings.runs[: [id(other) for other in settings.runs].index(id(run))]
    if any(other.name == run.name for other in earlier):
        yield Problem("name", run.name, "an earlier run has this name. Give each its own.")
    if run.min_bytes > run.max_bytes:
        advice = f"is above maxBytes ({format_size(run.max_bytes)}). Lower it, or raise maxBytes."
        yield Problem("minBytes", format_size(run.min_bytes), advice)
    if misplaced := list(_slurm_problems(settings, run) if settings.slurm else _pool_problems(settings, run)):
        yield from misplaced
        return
    if not settings.slurm:
        yield from _fit_problems(settings, run)
    checked = {name for other in earlier if isinstance(other, HealthRun) for name in other.pool}
    if run.only_healthy_nodes and not checked.issuperset(run.pool):
        yield Problem("onlyHealthyNodes", True, "needs an earlier run of kind health on the same pool.")
    if isinstance(run, NcclTestsRun):
        yield from _nccl_tests_problems(settings, run)
    if isinstance(run, NcclRun):
        yield from _nccl_problems(settings, run)
    elif isinstance(run, HealthRun):
        yield from _health_problems(settings, run)
    elif isinstance(run, OsuRun):
        yield from _osu_problems(settings, run)
    elif isinstance(run, UccRun):
        width = UCC_ELEMENT_BYTES[run.datatype]
        for key, size in (("minBytes", run.min_bytes), ("maxBytes", run.max_bytes)):
            if size % width:
                yield Problem(key, size, f"must be a multiple of {width}, the size of one {run.datatype}.")


def _slurm_problems(settings: Settings, run: Run) -> Iterator[Problem]:
    for key in sorted(run.model_fields_set & _ONLY_KUBERNETES):
        yield Problem(to_camel(key), None, "is not available on Slurm. Remove it.")
    if isinstance(run, HealthRun):
        yield Problem("kind", run.kind, "needs Kubernetes. On Slurm use nccl, osu or ucc.")
    needs_gpus = isinstance(run, NcclRun) or getattr(run, "memory", "host") != "host"
    if needs_gpus and run.gpus_per_node is None:
        yield Problem("gpusPerNode", None, "is required on Slurm for a run that uses GPUs.")


def _pool_problems(settings: Settings, run: Run) -> Iterator[Problem]:
    way_out = "Add one under fabricbench:pools."
    if not run.pool:
        yield Problem("pool", None, f"is required. {suggest('', settings.pools) if settings.pools else way_out}")
    for name in run.pool:
        if name not in settings.pools:
            yield Problem("pool", name, f"no such pool. {suggest(name, settings.pools) if settings.pools else way_out}")
    if len(run.pool) < 2 or not set(run.pool).issubset(settings.pools):
        return
    pools = settings.pools_of(run)
    if len(set(run.pool)) < len(run.pool):
        yield Problem("pool", run.pool, "names a pool twice. Name each once.")
    elif len({(pool.machine_type, pool.networks) for pool in pools}) > 1:
        yield Problem("pool", run.pool, "mixes machine types or networks. Give each its own run.")
    elif pools[0].machine.transport.name == "gIB" and len({settings.zone_of(pool) for pool in pools}) > 1:
        yield Problem("pool", run.pool, "RDMA does not cross zones. Give each zone its own run.")
    elif any(pool.capacity == "queued" or pool.node_selector for pool in pools):
        yield Problem("pool", run.pool, "queued pools and pools with a nodeSelector need a run each.")
    elif settings.launcher_of(run) == "flux":
        yield Problem("pool", run.pool, "a MiniCluster runs on one pool. Name one.")


def _fit_problems(settings: Settings, run: Run) -> Iterator[Problem]:
    pools, machine, nodes = settings.pools_of(run), settings.machine_of(run), settings.nodes_of(run)
    sizes = [pool.nodes for pool in pools]
    # An even spread lets a larger pool hold at most one node more than the smallest.
    room = sum(size if isinstance(run, HealthRun) else min(size, min(sizes) + 1) for size in sizes)
    if nodes > room:
        advice = f"needs more than the {count(room, 'node')} of {', '.join(run.pool)}. Lower it or add nodes."
        yield Problem("nodes", nodes, advice)
    if (run.gpus_per_node or 0) > machine.gpus:
        yield Problem("gpusPerNode", run.gpus_per_node, f"a node has {count(machine.gpus, 'GPU')}. Lower it.")
    if pools[0].capacity == "queued" and run.only_healthy_nodes:
        yield Problem("onlyHealthyNodes", True, "a queue gives each run new nodes. Remove it.")
    measuring = run.timeout + (getattr(run, "soak", None) or 0)
    for pool in pools:
        if pool.max_run_duration and pool.max_run_duration < measuring:
            advice = f"outlasts the pool's maxRunDuration ({format_duration(pool.max_run_duration)}). Lower it."
            yield Problem("timeout", format_duration(measuring), advice)


def _nccl_tests_problems(settings: Settings, run: NcclTestsRun) -> Iterator[Problem]:
    machine = settings.machine_of(run)
    transport = machine.transport
    if run.gpus_per_node == 0 or not machine.gpus:
        yield Problem("gpusPerNode", run.gpus_per_node, "NCCL needs a GPU. Set this, or the pool's gpus.")
    # nccl-tests keeps three buffers when it checks data, and silently shortens a sweep that does not fit.
    reserve = 1 + min(4, math.ceil(machine.gpu_memory_gb / 16))
    limit = (machine.gpu_memory_gb * 10**9 - reserve * GIB) // 3
    if machine.gpu_memory_gb and run.max_bytes > limit:
        fits = 1 << limit.bit_length() - 1
        advice = f"needs more memory than a {machine.gpu_memory_gb} GB GPU has. Use {fits // MIB}M or less."
        yield Problem("maxBytes", format_size(run.max_bytes), advice)
    if run.plugin_image and not transport.plugin_image:
        yield Problem("pluginImage", run.plugin_image, f"{transport.name} uses no plugin. Remove it.")
    if not transport.sidecar:
        for key in sorted(run.model_fields_set & {"sidecar_image", "sidecar_flags"}):
            yield Problem(to_camel(key), None, f"{transport.name} has no sidecar. Remove it.")
    elif run.sidecar_image:
        plugin = (run.plugin_image or transport.plugin_image or "").rpartition(":")[2]
        tag, pairs = run.sidecar_image.rpartition(":")[2], transport.sidecar.pairs
        if plugin in pairs and tag in pairs.values() and pairs[plugin] != tag:
            advice = f"plugin {plugin} is released with sidecar {pairs[plugin]}. Set pluginImage to match."
            yield Problem("sidecarImage", run.sidecar_image, advice)
    if transport is TCPXO and "NCCL_NVLSTREE_MAX_CHUNKSIZE" in run.env:
        yield Problem("env.NCCL_NVLSTREE_MAX_CHUNKSIZE", None, "the TCPXO plugin enforces this. Remove it.")


def _nccl_problems(settings: Settings, run: NcclRun) -> Iterator[Problem]:
    nodes = settings.nodes_of(run)
    ranks = nodes * settings.ranks_per_node(run)
    for index, collective in enumerate(run.collectives):
        path = f"collectives[{index}]"
        if any((c.name, c.mask) == (collective.name, collective.mask) for c in run.collectives[:index]):
            yield Problem(path, collective.name, "is listed twice. Use repeats.")
        if collective.name == "hypercube" and ranks & (ranks - 1):
            yield Problem(path, collective.name, f"needs a power of two ranks, and this run has {ranks}.")
        if ranks > 1 and len({rank & collective.mask for rank in range(ranks)}) == ranks:
            yield Problem(f"{path}.mask", hex(collective.mask), f"leaves each of {ranks} ranks alone. Clear a bit.")
    if run.scaling and (run.soak or nodes < 2):
        yield Problem("scaling", True, "needs at least two nodes, and a run apart from the soak.")
    if run.telemetry and not settings.bucket:
        yield Problem("telemetry", True, "needs somewhere to put the traces. Set fabricbench:bucket.")


def _health_problems(settings: Settings, run: HealthRun) -> Iterator[Problem]:
    if settings.nodes_of(run) < 2:
        yield Problem("nodes", settings.nodes_of(run), "a health check tests pairs. Give it two or more.")
    for key in sorted(run.model_fields_set & {"baseline", "only_healthy_nodes"}):
        yield Problem(to_camel(key), None, "is not for a health check. Remove it.")


def _osu_problems(settings: Settings, run: OsuRun) -> Iterator[Problem]:
    ranks = settings.nodes_of(run) * settings.ranks_per_node(run)
    if ranks < 2 or (run.two_ranks and ranks > 2):
        wanted = "exactly 2" if run.two_ranks else "2 or more"
        yield Problem("nodes", settings.nodes_of(run), f"gives {count(ranks, 'rank')}; {run.benchmark} takes {wanted}.")
    names = [variant.name for variant in run.variants]
    if len(set(names)) < len(names):
        yield Problem("variants", names, "two have the same name. Give each its own.")
    if run.interactive and run.launcher != "flux":
        yield Problem("interactive", True, "needs launcher flux.")
    if run.launcher == "flux":
        pool = settings.pools_of(run)[0]
        if pool.capacity == "queued" or run.only_healthy_nodes:
            yield Problem("launcher", "flux", "cannot use a queued pool or onlyHealthyNodes. Use mpirun.")
        if run.setup:
            yield Problem("setup", None, "is not available with launcher flux. Put it in the image.")
        later = settings.runs[settings.runs.index(run) + 1 :]
        if run.interactive and any(set(other.pool) & set(run.pool) for other in later):
            yield Problem("interactive", True, "keeps its nodes, so it must be the pool's last run.")
