"""The faults that the flags of `fabricbench rehearse` switch on."""

from fabricbench.errors import BadInputError
from fabricbench.rehearsal import layout
from fabricbench.rehearsal.overrides import runs_the_probe
from fabricbench.settings import Settings


def faults_for(
    settings: Settings, slow_node: int | None, missing_nodes: int, weak_gpu: int | None
) -> dict[str, list[object]]:
    """Each fault's words, by its name. `settings` are already scaled down."""
    pools = {
        layout.node_name(name, index): name for name, pool in settings.pools.items() for index in range(pool.nodes)
    }
    nodes = list(pools)
    faults: dict[str, list[object]] = {}
    if slow_node is not None:
        faults["slow"] = [_node("--slow-node", slow_node, nodes)]
    if missing_nodes not in range(len(nodes) + 1):
        raise BadInputError(f"--missing-nodes {missing_nodes}: use 0 to {len(nodes)}.")
    if missing_nodes:
        faults["missing"] = [missing_nodes]
    if weak_gpu is not None:
        faults["weak-gpu"] = [_weak_node(settings, weak_gpu, pools)]
    for pool in settings.pools.values():
        if pool.reservation:
            faults["reservation"] = [pool.machine.name, len(nodes), 0]
    return faults


def _node(flag: str, number: int, nodes: list[str]) -> str:
    if number not in range(len(nodes)):
        choice = f"Use 0 to {len(nodes) - 1}." if nodes else "It is only for stacks with pools."
        raise BadInputError(f"{flag} {number}: the rehearsal has no such node. {choice}")
    return nodes[number]


def _weak_node(settings: Settings, number: int, pools: dict[str, str]) -> str:
    """Refuses one that no run could find, since the pass would mislead. `pools` has each node's."""
    checks = list(filter(runs_the_probe, settings.workloads))
    if not checks:
        raise BadInputError(f"--weak-gpu {number}: no run tests the GPUs. Add one with kind: gpu, or use gpu-check.")
    node = _node("--weak-gpu", number, list(layout.SLURM_NODES if settings.slurm else pools))
    checks = [check for check in checks if settings.slurm or pools[node] in check.run.pool]
    if not checks:
        raise BadInputError(f"--weak-gpu {number}: no run tests the GPUs of pool {pools[node]}. Choose another node.")
    if all(check.nodes * check.machine.gpus < 2 for check in checks):
        raise BadInputError(f"--weak-gpu {number}: a stand-in GPU is slow only beside another. Add a node.")
    return node
