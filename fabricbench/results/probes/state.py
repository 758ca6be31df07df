"""Judges what a node's hardware knew of itself before, under and after the probe's load."""

from fabricbench.results.probes import dcgm, kernel_log, load, nics, nvlink, smi
from fabricbench.results.probes.passes import Reading
from fabricbench.results.probes.tools import Readings, State

__all__ = ["State", "inspect_state"]


def inspect_state(readings: list[Reading], expected_gpus: int, always_has_ecc: bool) -> State:
    """`readings` are those of one pass. `expected_gpus` is 0 where the number is not known."""
    state, tools = State(), Readings(readings)
    inventory = smi.judge_gpus(state, tools, expected_gpus, always_has_ecc)
    # Otherwise each of these would only repeat that nvidia-smi gave nothing.
    if state.gpus:
        state.unread |= tools.hung()
        smi.judge_remapping(state, tools, inventory)
        smi.judge_sram(state, tools)
        smi.judge_recovery(state, tools)
        load.judge_throttling(state, tools)
        load.judge_pcie(state, tools)
        nvlink.judge_links(state, tools)
        nvlink.judge_errors(state, tools)
        nvlink.judge_fabric(state, tools)
    nics.judge_ports(state, tools)
    kernel_log.judge_xids(state, tools, inventory)
    dcgm.judge_diagnosis(state, tools)
    return state
