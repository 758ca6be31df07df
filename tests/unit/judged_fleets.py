"""Results of GPU checks with made-up figures, for the reports to show."""

import random

from fabricbench.results.actions import with_steps
from fabricbench.results.model import Fault, Figure, Finding, Gpu, GpuTest, Host, Node, Result
from fabricbench.results.places import Gke

MODEL = "NVIDIA H100 80GB HBM3"
USUAL = {"matmul": (650, "TFLOPS"), "memory": (3000, "GB/s"), "to_gpu": (55, "GB/s"), "from_gpu": (55, "GB/s")}
GKE = Gke(retest="pulumi up", resets_gpus=True, fractional=False, takes_reports=True)


def name_of(index):
    return f"gke-fabricbench-accept-mega-5f3a9c1e-{index:04}"


def gpu_result(size, weak=(), rack_size=16):
    """In each of the `weak` nodes, GPU 3 multiplies at half the speed."""
    rng, result = random.Random(size), Result(run_id="20260101T000000Z-gpus-ab12", name="gpus", stack="accept")
    for index in range(size):
        name = name_of(index)
        gpus = [Gpu(index=gpu, name=MODEL, serial=f"1650{index:06}{gpu:03}", driver="580.65") for gpu in range(8)]
        rack, host = f"rack-{index // rack_size}", f"{index:032x}"
        result.hosts.append(Host(name=name, rack=rack, physical_host=host, instance_id=f"77{index}", gpus=gpus))
        node = Node(name=name, verdict="pass", not_run={"kernel log": "it cannot be read in this pod"})
        for gpu in range(8):
            figures = [
                Figure(check=check, value=usual * rng.uniform(0.98, 1.02), unit=unit, bar=0.9 * usual, fleet=usual)
                for check, (usual, unit) in USUAL.items()
            ]
            test = GpuTest(node=name, index=gpu, model=MODEL, verdict="pass", figures=figures)
            if index in weak and gpu == 3:
                figures[0].value, test.verdict, node.verdict, node.fault = 325.0, "fail", "fail", "slow"
                node.evidence = ["GPU 3 is slow"]
                node.faults = [Fault(kind="slow", message="GPU 3 is slow", action="report", gpu=3, figure=figures[0])]
                result.findings.append(Finding(code="bad-node", message=f"{name}: GPU 3 is slow."))
            result.gpu_tests.append(test)
        result.nodes.append(node)
    result.nodes = with_steps(result.nodes, GKE)
    return result.settle()
