"""The sandbox's small servers: cluster DNS, and the two Google APIs that are called without the provider."""

import contextlib
import email.parser
import json
import socket
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fabricbench.rehearsal import layout
from fabricbench.rehearsal.nodes import ip
from fabricbench.rehearsal.pod_images import wrapper


def prepare_sandbox() -> None:
    for folder in (layout.BIN, layout.CLOUD, layout.FAULTS):
        folder.mkdir()
    ip("link set lo up")
    ip("link add cluster up type bridge")
    ip(f"address add {layout.GATEWAY}/24 dev cluster")
    ip(f"address add {layout.API_SERVICE}/32 dev cluster")
    install("pulumi-resource-gcp", wrapper(sys.executable, "-m fabricbench.rehearsal.google_provider"))
    for address in ("127.0.0.1", layout.GATEWAY):
        _serve(address, layout.GOOGLE_APIS_PORT, _GoogleApis)


def serve_wheels(folder: Path) -> None:
    """An index that lists all of them for any project. pip picks by name."""

    class Index(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            return str(folder / path.rpartition("/")[2])

        def log_message(self, *_: Any) -> None:
            pass

    _serve(layout.GATEWAY, layout.INDEX_PORT, Index)


def _serve(address: str, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
    threading.Thread(target=ThreadingHTTPServer((address, port), handler).serve_forever, daemon=True).start()


def install(name: str, script: str) -> None:
    (layout.BIN / name).write_text(script)
    (layout.BIN / name).chmod(0o755)


def serve_dns(kube: Any) -> None:
    """Answers HOST.SERVICE.NAMESPACE.svc.cluster.local from the Service's endpoints, and forwards nothing."""
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((layout.GATEWAY, 53))
    while True:
        query, peer = server.recvfrom(512)
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode().lower())
            end += 1 + length
        addresses = []
        if labels[3:] == ["svc", "cluster", "local"]:
            host, service, namespace = labels[:3]
            with contextlib.suppress(Exception):
                path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
                slices = kube.items(path, labelSelector=f"kubernetes.io/service-name={service}")
                endpoints = (endpoint for each in slices for endpoint in each["endpoints"] or ())
                addresses = [
                    e["addresses"][0] for e in endpoints if e.get("hostname") == host and e["conditions"]["ready"]
                ]
        wants_ipv4 = query[end + 1 : end + 3] == b"\0\1"
        answers = [
            struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(each) for each in addresses * wants_ipv4
        ]
        flags = 0x8580 if addresses else 0x8583
        header = query[:2] + struct.pack("!5H", flags, 1, len(answers), 0, 0)
        server.sendto(header + query[12 : end + 5] + b"".join(answers), peer)


class _GoogleApis(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        """Compute's project, its list of reservations, or one of them."""
        if "/reservations" not in self.path:
            limit = int((layout.fault("quota") or ["4096"])[0])
            metrics = ("NETWORKS", "GPUS_ALL_REGIONS")
            self._answer({"quotas": [{"metric": metric, "limit": limit, "usage": 1} for metric in metrics]})
        elif self.path.endswith("/reservations"):
            held = layout.fault("idle-reservation")
            idle = {"count": "4", "inUseCount": "0", "instanceProperties": {"machineType": "".join(held or ())}}
            self._answer({"items": [{"name": "idle", "specificReservation": idle}] if held else []})
        else:
            policy = layout.fault("policy")
            self._answer({"resourcePolicies": {"placement": policy[0]}} if policy else {})

    def do_POST(self) -> None:
        """Cloud Storage's multipart upload."""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = email.parser.BytesParser().parsebytes(
            f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body
        )
        metadata, content = (part.get_payload(decode=True) for part in message.walk() if not part.is_multipart())
        assert isinstance(metadata, bytes) and isinstance(content, bytes)
        path = layout.BUCKETS / self.path.split("/")[5] / json.loads(metadata)["name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self._answer(json.loads(metadata))

    def _answer(self, document: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_: Any) -> None:
        pass
