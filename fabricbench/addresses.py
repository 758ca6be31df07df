"""Which extra VPCs and subnets a pool needs. Each keeps its name and range whatever other pools exist."""

from dataclasses import dataclass
from ipaddress import IPv4Network
from string import ascii_lowercase

from fabricbench.machines import SECOND_NIC
from fabricbench.settings.pools import Pool
from fabricbench.settings.stack import Settings
from fabricbench.transports import RDMA, TCPXO

# gpuCidr is cut into 2**8 slots: 0 to 7 for GPUDirect-TCP, 8 for the second NIC, then 8 for each zone's RoCE.
SLOT_BITS = 8
_SECOND_NIC_SLOT = 8
_FIRST_ROCE_SLOT = 16


@dataclass(frozen=True)
class Nic:
    # The GKE Network's name, which also names the subnet.
    network: str
    vpc: str
    cidr: str
    mtu: int
    roce_zone: str | None = None


def nics_of(settings: Settings, pool: Pool) -> list[Nic]:
    transport, zone = pool.machine.transport, settings.zone_of(pool)
    nics = []
    if pool.machine.second_nic:
        nics.append(Nic(SECOND_NIC, SECOND_NIC, _slot(settings, _SECOND_NIC_SLOT), transport.mtu))
    for index, rail in enumerate(transport.rails):
        if transport is not RDMA:
            # A3 High shares the first four of A3 Mega's eight.
            nics.append(Nic(rail, rail, _slot(settings, index), TCPXO.mtu))
            continue
        # A RoCE VPC serves one zone. The stack's own zone keeps Google's usual names.
        letter = zone.rpartition("-")[2]
        suffix, group = ("", 0) if zone == settings.zone else (f"-{letter}", _zone_group(letter))
        cidr = _slot(settings, _FIRST_ROCE_SLOT + 8 * group + index)
        nics.append(Nic(rail + suffix, "rdma" + suffix, cidr, transport.mtu, roce_zone=zone))
    return nics


def all_nics(settings: Settings) -> list[Nic]:
    return list(dict.fromkeys(nic for pool in settings.pools.values() for nic in nics_of(settings, pool)))


def networks_of(settings: Settings, pool: Pool) -> tuple[str, ...]:
    if settings.existing_cluster:
        return pool.networks or pool.machine.networks
    return tuple(nic.network for nic in nics_of(settings, pool))


def _zone_group(letter: str) -> int:
    return 1 + (ascii_lowercase.index(letter) if len(letter) == 1 else len(ascii_lowercase))


def _slot(settings: Settings, index: int) -> str:
    whole = IPv4Network(settings.network.gpu_cidr)
    start = whole.network_address + index * (whole.num_addresses >> SLOT_BITS)
    return f"{start}/{whole.prefixlen + SLOT_BITS}"
