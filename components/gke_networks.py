"""The Kubernetes objects that hand each extra subnet to pods."""

import pulumi

from components.access import Access
from components.network import GpuNetworks

_GROUP = "networking.gke.io"
# A mistake shows only in the status, and is better found before the GPUs are bought.
_WAIT = {"pulumi.com/waitFor": "condition=Ready"}


class GkeNetworks(pulumi.ComponentResource):
    def __init__(self, name: str, access: Access, networks: GpuNetworks) -> None:
        super().__init__("fabricbench:kubernetes:GkeNetworks", name)
        # Neither kind can be edited.
        options = access.options(self, replace_on_changes=["spec"], delete_before_replace=True)
        self.by_name: dict[str, pulumi.Resource] = {}
        for network, gpu in networks.subnets.items():
            metadata = access.metadata(network, annotations=_WAIT)
            mode = "RDMA" if gpu.nic.roce_zone else "NetDevice"
            spec = {"vpc": gpu.vpc.name, "vpcSubnet": gpu.subnet.name, "deviceMode": mode}
            parameters = access.custom(f"{_GROUP}/v1", "GKENetworkParamSet", network, metadata, spec, options)
            # A set keeps its finalizer while a Network names it. The dependency deletes them in that order.
            name_of_set = pulumi.Output.all(network, parameters.urn).apply(lambda values: values[0])
            reference = {"group": _GROUP, "kind": "GKENetworkParamSet", "name": name_of_set}
            self.by_name[network] = access.custom(
                f"{_GROUP}/v1",
                "Network",
                network,
                metadata,
                {"type": "Device", "parametersRef": reference},
                options,
            )
        self.register_outputs({})
