"""Rough costs, from list prices that are dated and unconfirmed."""

from fabricbench.machines import PRICES_DATED, hourly_price
from fabricbench.settings import Pool, Settings

ESTIMATE = f"an estimate from us-central1 list prices of {PRICES_DATED}"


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
        lines.append(f"Also {nodes}{cost}{', until GKE removes its idle nodes' * pool.flex_start}.")
    return "\n".join([*lines, *reservation_notices(settings)])


def reservation_notices(settings: Settings) -> list[str]:
    names = sorted({pool.reservation_path.name for pool in settings.pools.values() if pool.reservation_path})
    return [f"Reservation {name} bills whether it is used or not, after destroy too." for name in names]
