"""Judges a node's RDMA ports by what happened to them during the test."""

import re

from fabricbench.results.probes.tools import Readings, Row, State, number, uptime_in
from fabricbench.units import HOUR, named

_PORT = re.compile(r"([\w.-]{1,64} port \d{1,3}): (state=[\w=, -]{1,600})")
# As NVIDIA's NVSentinel has them. Retries are not among them, since the probe itself sends nothing.
_FATAL = ("link_downed", "local_link_integrity_errors", "excessive_buffer_overrun_errors")
_SYMBOL_ERRORS_AN_HOUR = 120


def judge_ports(state: State, tools: Readings) -> None:
    texts = [tools.text("nics", moment) or "" for moment in ("before", "after")]
    before, after = map(_ports, texts)
    if not (before and after):
        state.not_run["nics"] = tools.excuse("nics", "no port could be read both before and after the load")
        return
    # A few symbol errors in one minute are not yet a rate.
    hours = max(1, ((uptime_in(texts[1]) or 0) - (uptime_in(texts[0]) or 0)) / HOUR)
    for port in before:
        if port in after and before[port]["state"] == "ACTIVE":
            _judge_port(state, port, before[port], after[port], hours)
    # Hosts have ports that are not cabled, or that only manage the NVLink switches.
    if down := [port for port in before if before[port]["state"] != "ACTIVE"]:
        state.warn(f"not active before the test, which may be by design: {named(down)}")
    if gone := [port for port in before if port not in after]:
        state.warn(f"no longer visible after the test: {named(gone)}")


def _ports(text: str) -> dict[str, Row]:
    matches = filter(None, map(_PORT.fullmatch, text.splitlines()))
    return {match[1]: dict(re.findall(r"(\w+)=([^,]*)", match[2])) for match in matches}


def _judge_port(state: State, port: str, before: Row, after: Row, hours: float) -> None:
    """Counters at zero are left out of a reading."""
    rises = {name: (number(after, name) or 0) - (number(before, name) or 0) for name in after}
    risen = {name: rise for name, rise in rises.items() if rise > 0}
    said = ", ".join(f"{name} +{rise}" for name, rise in risen.items())
    message = f"{port} counted errors during the test: {said}"
    if after["state"] in ("DOWN", "INIT", "ARMED"):
        state.blame(None, f"{port} went from ACTIVE to {after['state']} during the test", "reboot", kind="nic")
    elif risen.keys() & _FATAL or risen.get("symbol_error", 0) > _SYMBOL_ERRORS_AN_HOUR * hours:
        state.blame(None, message, "reboot", kind="nic")
    elif risen:
        state.warn(message)
