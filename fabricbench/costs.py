"""Rough costs, from list prices that are dated and unconfirmed."""

import math

from fabricbench.deadlines import MOST_TTL, RETRY_SPAN, seconds_left
from fabricbench.hardware.machines import PRICES_DATED, hourly_price
from fabricbench.settings import Pool, Settings
from fabricbench.units import HOUR, MINUTE, format_duration

ESTIMATE = f"an estimate from us-central1 list prices of {PRICES_DATED}"

# US dollars an hour. The fee and NAT are from Google's pricing pages, and e2-standard-4 from a third party's copy.
_CLUSTER_FEE = 0.10
_SYSTEM_POOL = 2 * 0.134
_NAT_AT_MOST = 0.044 + 0.005


def cluster_price(settings: Settings) -> float:
    """US dollars an hour for what stands besides the GPU pools, less disks and traffic."""
    if not settings.new_cluster:
        return 0
    return _CLUSTER_FEE + _SYSTEM_POOL + (_NAT_AT_MOST if settings.network.has_nat else 0)


def pool_price(pool: Pool) -> float | None:
    """US dollars an hour with all of its nodes up."""
    price = hourly_price(pool.machine, pool.capacity)
    return None if price is None else price * pool.nodes


def billing_notice(settings: Settings) -> str:
    if not settings.new_cluster:
        return ""
    lines = ["Still billing until pulumi destroy: the cluster, its system pool and NAT."]
    for name, pool in settings.pools.items():
        price = pool_price(pool)
        nodes = f"pool {name}, {'up to ' * pool.starts_empty}{pool.nodes} x {pool.machine.name}"
        cost = "" if price is None else f", about ${price:,.0f} an hour ({ESTIMATE})"
        ends = ["GKE removes its idle nodes"] if pool.flex_start else []
        if settings.ttl:
            ends.append("the deadline")
        until = f", until {' or '.join(ends)}" if ends else ""
        lines.append(f"Also {nodes}{cost}{until}.")
    return "\n".join([*lines, *reservation_notices(settings)])


def deadline_notice(settings: Settings, expires: str, now: float, has_rejects: bool = False) -> str:
    """Follows the billing notice."""
    left = seconds_left(expires, now)
    if left <= 0:
        retrying = f"and tries for {format_duration(RETRY_SPAN)} while GKE is busy"
        state = f"deletes the GPU pools now, {retrying}" if -left < RETRY_SPAN else "no longer tries to delete a pool"
        return (
            f"The deadline passed at {expires}. Google {state}. A pool that still stands bills until pulumi destroy. "
            "pulumi up buys the pools again."
        )
    remaining = format_duration(left // MINUTE * MINUTE or left)
    said = f"Google deletes the GPU pools at {expires}, in {remaining}. The rest bills until destroy."
    if not has_rejects:
        return said
    # Any other value will do, and it counts from that update.
    hours = math.ceil((settings.ttl or 0) / HOUR)
    longer = 2 * hours if 2 * hours * HOUR <= MOST_TTL else hours - 1
    return (
        f"{said}\nA rejected node can be rebooted, retested or reported only while its VM is alive: for "
        f"{remaining} more. For more time, with no rerun: pulumi config set ttl {longer}h && pulumi up"
    )


def reservation_notices(settings: Settings) -> list[str]:
    names = sorted({pool.reservation_path.name for pool in settings.pools.values() if pool.reservation_path})
    notices = (f"Reservation {name} bills whether it is used or not, after destroy too." for name in names)
    return [settings.mask.text(notice) for notice in notices]
