"""Just enough of Google's APIs for the real provider to create, read and delete a stack. It uses none of our tables.

Every operation is done at once. A network must exist to be used, and be unused to be deleted.
"""

import json
import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import trustme
from discovery import discovery

# The provider's name for an endpoint, and the API behind it.
_APIS = {
    **{name: name for name in ("compute", "container", "iam", "storage")},
    "cloud_scheduler": "cloudscheduler",
    "iam_beta": "iam",
    "resource_manager": "cloudresourcemanager",
    "service_usage": "serviceusage",
}
# Only ever text in a reply.
LINK = "https://www.googleapis.com/compute/v1/"
# Signs for the local API, and only the provider under test trusts it.
AUTHORITY = trustme.CA()
# The look-ups of a reservation's blocks ignore the endpoint that they are given, and come here by way of the proxy.
_FIXED_HOST = "compute.googleapis.com"
NUMBER, VERSION = "123456789012", "1.35.1-gke.1000"
_DONE = {"name": "operation", "status": "DONE"}
# What GKE adds to a node pool, in the traffic that GoogleCloudPlatform/k8s-config-connector has recorded.
_POOL = {
    "status": "RUNNING",
    "version": VERSION,
    "maxPodsConstraint": {"maxPodsPerNode": "110"},
    "config": {
        "machineType": "e2-medium",
        "diskSizeGb": 100,
        "diskType": "pd-balanced",
        "imageType": "COS_CONTAINERD",
        "metadata": {"disable-legacy-endpoints": "true"},
        "kubeletConfig": {"insecureKubeletReadonlyPortEnabled": False, "maxParallelImagePulls": 2},
        "resourceLabels": {"goog-gke-node-pool-provisioning-model": "on-demand"},
        "windowsNodeConfig": {},
    },
}
_POOL_POLICIES = {
    "management": {"autoRepair": True, "autoUpgrade": True},
    "upgradeSettings": {"maxSurge": 1, "strategy": "SURGE"},
}


class RefusedError(Exception):
    """An HTTP status and a message."""


class LocalApi:
    def __init__(self):
        self.things, self.requests, self.refused = {}, 0, []
        self._uses, self._policies, self._enabled, self._lock = {}, {}, set(), threading.Lock()

    def standing(self):
        """All that a destroy could leave."""
        bindings = [(path, each) for path, policy in self._policies.items() for each in policy.get("bindings") or ()]
        grants = (f"{path} {each['role']} {member}" for path, each in bindings for member in each.get("members") or ())
        return {*self.things, *grants}

    def add(self, path, thing, uses=()):
        if path in self.things:
            raise RefusedError(409, f"{path} already exists")
        if missing := [each for each in uses if each not in self.things]:
            raise RefusedError(400, f"{path} needs {missing}")
        self.things[path], self._uses[path] = thing, set(uses)
        return thing

    def answer(self, verb, url, body):
        endpoint, path = re.match(r"(?:/(\w+)/v1/)?([^?]*)", unquote(url)).groups()
        # The provider asks a metadata server and for its token's owner, whatever its endpoints are.
        if verb == "CONNECT" or endpoint == "computeMetadata":
            return 404, "{}"
        with self._lock:
            self.requests += 1
            try:
                return 200, json.dumps(self._reply(verb, endpoint, path, body))
            except RefusedError as error:
                status, message = error.args
                if status != 404:
                    self.refused.append(f"{verb} {url}: {message}")
                return status, json.dumps({"error": {"code": status, "message": message}})

    def _reply(self, verb, endpoint, path, body):
        # Google's client library carries no discovery document for this one.
        if (verb, endpoint) == ("GET", "cloud_quotas"):
            return self._get(path)
        if endpoint not in _APIS or not (method := (api := discovery(_APIS[endpoint])).method(verb, path)):
            raise RefusedError(400, "no such method")
        if "request" in method and (faults := list(api.faults(body, method["request"]))):
            raise RefusedError(400, "; ".join(faults))
        handler = {"compute": self._compute, "container": self._container}.get(endpoint, self._others)
        if (reply := handler(*method["id"].split(".")[-2:], path.partition(":")[0], body)) is None:
            raise RefusedError(400, f"{method['id']} is not imitated")
        # What a test has put here must be something that Google could say.
        if verb == "GET" and (faults := list(api.faults(reply, method["response"], "reply"))):
            raise RefusedError(400, "; ".join(faults))
        return reply

    def _get(self, path):
        if path not in self.things:
            raise RefusedError(404, f"The resource '{path}' was not found")
        return self.things[path]

    def _below(self, path):
        return [thing for key, thing in self.things.items() if key.rpartition("/")[0] == path]

    def _remove(self, path):
        self._get(path)
        if users := [key for key, used in self._uses.items() if path in used]:
            raise RefusedError(400, f"{path} is in use by {users}")
        for key in [key for key in self.things if f"{key}/".startswith(f"{path}/")]:
            del self.things[key], self._uses[key]
        return {}

    def _compute(self, kind, action, path, body):
        if action == "insert":
            uses = [body["network"].removeprefix(LINK)] if "network" in body else []
            path += f"/{body['name']}"
            links = {"selfLink": LINK + path} | ({"network": LINK + uses[0]} if uses else {})
            self.add(path, {**body, **links, "id": str(self.requests)}, uses)
        elif (kind, action) == ("routers", "patch"):
            self._get(path).update(body)
        elif action == "delete":
            self._remove(path)
        elif (kind, action) == ("projects", "get"):
            return self.things.get(path, {"name": path.split("/")[1]})
        elif action == "get" and not kind.endswith("Operations"):
            return self._groups().get(path) or self._get(path)
        elif (kind, action) == ("instanceGroupManagers", "list"):
            return {"items": [group for key, group in self._groups().items() if key.startswith(path)]}
        elif action == "list":
            if kind == "reservationBlocks":
                self._get(path.rpartition("/")[0])
            # One block comes wrapped, and a list of them does not.
            return {"items": [each.get("resource", each) for each in self._below(path)]}
        elif action != "get":
            return None
        return _DONE

    def _groups(self):
        """The provider reads a pool's size from its instance groups, and from nowhere else."""
        return {
            url.removeprefix(LINK): {
                "name": url.split("/")[-1],
                "selfLink": url,
                "instanceGroup": url.replace("GroupManagers", "Groups"),
                "targetSize": pool.get("initialNodeCount", 0),
            }
            for pool in self.things.values()
            for url in pool.get("instanceGroupUrls", ())
        }

    def _container(self, kind, action, path, body):
        if (kind, action) == ("clusters", "create"):
            self._add_cluster(f"{path}/{body['cluster']['name']}", body["cluster"])
        elif (kind, action) == ("nodePools", "create"):
            self._add_pool(path.removesuffix("/nodePools"), body["nodePool"])
        elif (kind, action) == ("clusters", "get"):
            return {**self._get(path), "nodePools": self._below(f"{path}/nodePools")}
        elif (kind, action) in (("nodePools", "get"), ("locations", "getServerConfig")):
            return self._get(path)
        elif (kind, action) == ("nodePools", "list"):
            return {"nodePools": self._below(path)}
        elif action == "delete":
            self._remove(path)
        elif kind != "operations":
            return None
        return _DONE

    def _add_cluster(self, path, cluster):
        networks, host = {key: cluster[key] for key in ("network", "subnetwork")}, f"gke-{NUMBER}.invalid"
        location = path.split("/")[3]
        filled = {
            "status": "RUNNING",
            "location": location,
            "locations": [location],
            "endpoint": host,
            "currentMasterVersion": VERSION,
            "legacyAbac": {},
            "masterAuth": {"clientCertificateConfig": {}},
            "networkConfig": networks,
            "defaultMaxPodsConstraint": _POOL["maxPodsConstraint"],
            "controlPlaneEndpointsConfig": {"dnsEndpointConfig": {"endpoint": host}},
            "privateClusterConfig": {"enablePrivateNodes": cluster["networkConfig"].get("defaultEnablePrivateNodes")},
        }
        self.add(path, _over(filled, cluster), networks.values())
        default = {"name": "default-pool", "initialNodeCount": 1, "config": cluster.get("nodeConfig")}
        self.things[path]["nodeConfig"] = self._add_pool(path, default)["config"]

    def _add_pool(self, cluster, pool):
        _, project, _, _, _, name = cluster.split("/")
        zones = pool.get("locations") or self._get(cluster)["locations"]
        group = f"instanceGroupManagers/gke-{name}-{pool['name']}-grp"
        urls = [f"{LINK}projects/{project}/zones/{zone}/{group}" for zone in zones]
        # A short name is taken to be in the project of the cluster's own subnet.
        _, host, _, region, *_ = self._get(cluster)["subnetwork"].split("/")
        uses = [
            nic[key] if "/" in nic[key] else f"projects/{host}/{scope}/{key}s/{nic[key]}"
            for nic in pool.get("networkConfig", {}).get("additionalNodeNetworkConfigs", ())
            for key, scope in {"network": "global", "subnetwork": f"regions/{region}"}.items()
        ]
        pool = _over(_POOL, {**_POOL_POLICIES, **pool, "locations": zones, "instanceGroupUrls": urls})
        return self.add(f"{cluster}/nodePools/{pool['name']}", pool, uses)

    def _others(self, kind, action, path, body):
        if action == "setIamPolicy":
            self._policies[path] = body.get("policy", body)
        if action.endswith("IamPolicy"):
            return {**self._policies.get(path, {}), "etag": "AAAA"}
        if (kind, action) == ("projects", "get"):
            return {"projectId": path.split("/")[1], "projectNumber": NUMBER, "lifecycleState": "ACTIVE"}
        if kind == "services" and action in ("enable", "batchEnable"):
            self._enabled |= set(body.get("serviceIds") or [path.split("/")[-1]])
            return {"name": "operations/enable", "done": True, "response": {}}
        if (kind, action) == ("services", "list"):
            return {"services": [{"name": f"{path}/{each}", "state": "ENABLED"} for each in self._enabled]}
        if (kind, action) == ("serviceAccounts", "create"):
            project = path.split("/")[1]
            email = f"{body['accountId']}@{project}.iam.gserviceaccount.com"
            made = {"name": f"{path}/{email}", "email": email, "projectId": project, "uniqueId": NUMBER}
            return self.add(made["name"], {**body["serviceAccount"], **made})
        if (kind, action) == ("buckets", "insert"):
            return self.add(f"b/{body['name']}", {**body, "id": body["name"], "projectNumber": NUMBER})
        if (kind, action) == ("jobs", "create"):
            return self.add(body["name"], {**body, "state": "ENABLED"})
        if kind == "jobs" and action in ("patch", "resume"):
            self._get(path).update(body)
            return self._get(path)
        if kind in ("serviceAccounts", "buckets", "jobs") and action in ("get", "delete"):
            return self._get(path) if action == "get" else self._remove(path)
        return None


@contextmanager
def served(api, listener):
    """Answers on a socket that already listens, and gives its URL."""

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert(_FIXED_HOST).configure_cert(tls)

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, text = api.answer(self.command, self.path, body)
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def do_CONNECT(self):
            if self.path != f"{_FIXED_HOST}:443":
                return self.respond()
            self.send_response_only(200)
            self.end_headers()
            with tls.wrap_socket(self.connection.dup(), server_side=True) as inside:
                return Handler(inside, self.client_address, self.server)

    with ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield "http://{}:{}".format(*listener.getsockname())
        finally:
            server.shutdown()


def _over(base, top):
    if isinstance(base, dict) and isinstance(top, dict):
        return {key: _over(base.get(key), top.get(key)) for key in {**base, **top}}
    return base if top is None else top
