"""`fabricbench plan` against a process that only imports the same SDK modules, and 2,000 nodes against 2."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROUNDS = 5
_LIST_MODULES = """
import sys
from fabricbench.cli import main
main(["plan", sys.argv[1]])
loaded = [name for name, module in list(sys.modules.items()) if type(module) is type(sys)]
print(*(name for name in loaded if name.startswith("pulumi")), file=sys.stderr)
"""
_IMPORT_THEM = "import importlib, sys\nfor name in sys.argv[1:]: importlib.import_module(name).__name__"


def stack_file(folder: str, nodes: int) -> str:
    pool = {"machineType": "a3-megagpu-8g", "nodes": nodes, "placement": "none"}
    config = {"gcp:zone": "us-central1-a", "pools": {"mega": pool}, "runs": [{"name": "sweep", "pool": "mega"}]}
    (file := Path(folder, f"Pulumi.nodes-{nodes}.yaml")).write_text(json.dumps({"config": config}))
    return str(file)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = stack_file(folder, 2), stack_file(folder, 2000)
        modules = subprocess.run([sys.executable, "-c", _LIST_MODULES, small], capture_output=True, text=True).stderr
        commands = {
            "imports": ["-c", _IMPORT_THEM, *modules.split()],
            "2 nodes": ["-m", "fabricbench", "plan", small],
            "2,000 nodes": ["-m", "fabricbench", "plan", large],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, arguments in commands.items():
                began = time.perf_counter()
                subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
                times[name].append(time.perf_counter() - began)
    imports, two, many = (median(each) for each in times.values())
    print(
        f"imports alone {imports:.2f} s; 2 nodes {two:.2f} s, {two / imports:.2f}x; 2,000 nodes {many / two:.2f}x that"
    )


if __name__ == "__main__":
    main()
