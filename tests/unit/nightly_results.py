"""Small results of made-up nights, and their history."""

from fabricbench.collect.clock import timestamp
from fabricbench.history.build import history_of
from fabricbench.history.sources import sources_in
from fabricbench.results.actions import rejected
from fabricbench.results.model import Fault, Gpu, Host, Node, Result, worst
from fabricbench.units import DAY

FIRST_NIGHT = 1_767_236_400
ECC = Fault(kind="gpu", message="GPU 1 has an uncorrected ECC error", action="reboot", gpu=1)
CRASH = Fault(kind="crash", message="makes the benchmark fail", action="reboot")


def host(name="n", on="h", serials="abc", **keys):
    gpus = [Gpu(index=index, name="H100", serial=serial) for index, serial in enumerate(serials)]
    return Host(name=name, physical_host=on, gpus=gpus, **keys)


def node(name, outcome):
    """`outcome` is a fault, a verdict, or the state of a node that was not tested."""
    if isinstance(outcome, Fault):
        return rejected(name, outcome)
    if outcome in ("pass", "inconclusive"):
        return Node(name=name, verdict=outcome)
    return Node(name=name, verdict="pass" if outcome == "skipped" else "inconclusive", state=outcome)


def check(night, *seen, kind="gpu", **keys):
    """Each of `seen` is a host and its outcome."""
    finished = timestamp(FIRST_NIGHT + night * DAY)
    nodes = [node(each.name, outcome) for each, outcome in seen if outcome]
    return Result(
        run_id=f"{finished.replace('-', '').replace(':', '')}-{kind}-ab12",
        name=kind,
        stack="prod",
        finished=finished,
        verdict=worst(each.verdict for each in nodes),
        nodes=nodes,
        hosts=[each for each, _ in seen],
        context={"settings": {"name": kind, "kind": kind}},
    ).model_copy(update=keys)


def save(folder, *results):
    for result in results:
        (folder / result.run_id).mkdir(parents=True, exist_ok=True)
        (folder / result.run_id / "result.json").write_text(result.to_json())
    return folder


def read(*paths):
    return history_of(sources_in(list(map(str, paths)), print), [])
