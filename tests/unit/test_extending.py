"""A new kind is one class and a line in a table, and a new fabric is one value and a machine's row."""

import ast
import re
import subprocess
import sys

from conftest import ROOT

from fabricbench.kinds import KINDS

# What docs/architecture.md says to write. The tables are read at import, so it runs in a process of its own.
_PROGRAM = """
import json, pathlib, re, sys, types
from fabricbench.hardware import machines
from fabricbench.hardware.fabrics.transport import Transport

fabric = Transport("Warp", "example.com/t:1", "/bin", 9000, "1Gi", plugin_image="example.com/warp:1", rails=("warp",))
machines.MACHINES["x1-warp-2g"] = machines.Machine("x1-warp-2g", fabric, "warp-gpu", gpus=2)

source = pathlib.Path("fabricbench/kinds/__init__.py").read_text()
kind = '''
from typing import Literal
from fabricbench.kinds.benchmark import Benchmark
from fabricbench.kinds.workload import RunImages

class PingRun(Run):
    kind: Literal["ping"]
    min_bytes: int = 1
    max_bytes: int = 1
    count: int = 3

class Ping(Benchmark):
    run: PingRun
    @property
    def images(self): return RunImages("example.com/ping:1")
    def series(self, nodes): return [self.launch("ping", "ping", nodes, ["ping", "-c", str(self.run.count)])]

KINDS: dict = {"ping": Ping,
'''
kinds = sys.modules["fabricbench.kinds"] = types.ModuleType("fabricbench.kinds")
kinds.__path__ = ["fabricbench/kinds"]
exec(re.sub("KINDS: .*", kind, source), vars(kinds))

from fabricbench.plan import graph
from fabricbench.settings import validate
runs = [{"name": "a", "pool": "p"}, {"name": "b", "kind": "ping", "pool": "p", "count": 7}]
config = {"gcp:project": "p", "gcp:zone": "us-east4-a", "fabricbench:runs": runs}
config["fabricbench:pools"] = {"p": {"machineType": "x1-warp-2g"}}
print(json.dumps(graph.plan(validate(config, "test"), pathlib.Path.cwd())))
"""


def test_a_new_kind_on_a_new_fabric_gets_its_networks_software_pods_and_plan():
    done = subprocess.run([sys.executable, "-c", _PROGRAM], cwd=ROOT, capture_output=True, text=True)
    for expected in ("fb-test-warp", "p-warp-installer", '"image": "example.com/ping:1"', r"\"7\""):
        assert expected in done.stdout, done.stderr


def test_nothing_else_asks_which_kind_or_fabric_it_has():
    kinds = "|".join(each.__name__ for kind in KINDS.values() for each in (kind, kind.settings()))
    asking = re.compile(rf"isinstance\(.*\b({kinds})\b|\.kind (==|!=|in)|transport(\.name)? (is|==|!=|in) (?!None)")
    for folder in ("fabricbench", "components", "stacks"):
        for file in (ROOT / folder).rglob("*.py"):
            code = ast.unparse(ast.parse(file.read_text()))
            # The probe's judge asks for the kinds of faults.
            assert {"v1", "probes"} & {*file.parts} or not asking.search(code), file
