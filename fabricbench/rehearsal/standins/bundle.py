"""Edits a container's OCI spec before runc reads it."""

import json
import os
import sys

path = f"{sys.argv[sys.argv.index('--bundle') + 1]}/config.json"
with open(path) as file:  # noqa: PTH123
    spec = json.load(file)

# There is only one user here.
spec["process"]["user"] = {"uid": 0, "gid": 0}
spec["process"].setdefault("env", []).extend([f"STAND_IN_GPUS={os.environ['GPUS']}", "STAND_IN_FAULTS=/.faults"])
spec["linux"].pop("resources", None)
spec["linux"].pop("cgroupsPath", None)
spec["linux"]["namespaces"] = [each for each in spec["linux"]["namespaces"] if each["type"] != "cgroup"]
mounts = [mount for mount in spec["mounts"] if mount.get("type") != "cgroup"]
for mount in mounts:
    mount["options"] = [option for option in mount.get("options", []) if option != "gid=5"]

# What the stand-in images link to.
tools = os.environ["REHEARSAL_TOOLS"]
shared = {tools: tools, f"{os.environ['HOME']}/faults": "/.faults"}
shared |= {path: f"/.host{path}" for path in map(os.path.realpath, ("/usr", "/bin", "/sbin", "/lib", "/lib64"))}
binds = [{"source": source, "destination": at, "type": "bind", "options": ["rbind"]} for source, at in shared.items()]
# Last, because TCPX mounts a volume at /tmp, and the tools may be cached under it.
spec["mounts"] = mounts + binds

with open(path, "w") as file:  # noqa: PTH123
    json.dump(spec, file)
