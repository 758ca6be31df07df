"""Google's real Terraform provider, which pulumi-gcp wraps, driven by OpenTofu against the local API."""

import copy
import json
import re
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

from conftest import cannot_run
from isolation import loopback_only
from local_api import AUTHORITY, LINK, LocalApi, served
from terraform import PROJECT

from fabricbench.errors import EnvironmentFailedError
from fabricbench.rehearsal import tools

_TOOLS = ("opentofu=1.11.5", "terraform-provider-google=7.33.0")
_ENDPOINTS = (
    "compute",
    "container",
    "iam",
    "iam_beta",
    "storage",
    "resource_manager",
    "service_usage",
    "cloud_quotas",
    "cloud_scheduler",
)
_AT_ONCE = "-parallelism=200"
# Where this edition of the provider never settles. pulumi-gcp wraps a later one, and the beta edition.
QUIRKS = {
    # With IP endpoints off it always wants a change, on the real GKE too: hashicorp/terraform-provider-google#27901.
    "private_cluster_config[0].enable_private_endpoint": '"ip_endpoints_config": {"enabled": false}',
    # It takes this argument, but only the beta edition sends it.
    "node_config[0].host_maintenance_policy": '"host_maintenance_policy"',
}


class Planned(NamedTuple):
    action: str
    paths: frozenset


class FailedError(Exception):
    """What OpenTofu said."""


class Provider:
    def __init__(self, prefix, folder, enter, url, api):
        self.api, self.enter, self.folder, self._tofu = api, enter, folder, prefix / "bin/tofu"
        self._source = str(next((prefix / "plugins").glob("*/hashicorp/google")).relative_to(prefix / "plugins"))
        self._settings = {f"{name}_custom_endpoint": f"{url}/{name}/v1/" for name in _ENDPOINTS}
        self._settings |= {"access_token": "dummy", "poll_interval": "100ms"}
        # One at a time, each role grant takes three seconds.
        self._settings["batching"] = {"enable_batching": True, "send_after": "500ms"}
        self._env = {"PATH": tools.SYSTEM_PATH, "HOME": str(folder), "TF_CLI_ARGS": "-no-color", "TF_INPUT": "0"}
        # Whatever else the provider asks for is turned away at once, rather than after its retries.
        self._env |= {"HTTPS_PROXY": url, "HTTP_PROXY": url, "GCE_METADATA_HOST": url.removeprefix("http://")}
        AUTHORITY.cert_pem.write_to_path(folder / "authority.pem")
        self._env["SSL_CERT_FILE"] = str(folder / "authority.pem")
        # Half of the time would go on collecting garbage.
        self._env |= {"CHECKPOINT_DISABLE": "1", "GOGC": "400"}
        self._write({})
        self._run("init", f"-plugin-dir={prefix}/plugins")

    def apply(self, blocks, *flags):
        """Returns what stood before. A network that a block spells out is someone else's, and so is put there first."""
        for path in set(re.findall(r'"(projects/[^"]+/(?:sub)?networks/[^"]+)"', json.dumps(blocks))):
            self.api.things.get(path) or self.api.add(path, {"name": path.split("/")[-1], "selfLink": LINK + path})
        before = self.api.standing()
        self._write(blocks)
        self._run("apply", "-auto-approve", _AT_ONCE, *flags)
        return before

    def plan(self, blocks, state=None, imports=None):
        """What would change, by address. With a state of its own, the API is not asked what stands."""
        self._write(blocks, imports)
        if state:
            (self.folder / "other.tfstate").write_text(json.dumps(state))
        self._run("plan", "-out=plan", _AT_ONCE, *(["-refresh=false", "-state=other.tfstate"] if state else []))
        changes = json.loads(self._run("show", "-json", "plan")).get("resource_changes", ())
        return {each["address"]: planned for each in changes if (planned := _planned(each["change"]))}

    def destroy(self, keeping=()):
        state = self.state()
        state["resources"] = [each for each in state["resources"] if address_in_state(each) not in keeping]
        (self.folder / "terraform.tfstate").write_text(json.dumps(state))
        # Like Pulumi, from the state alone.
        self._write({})
        self._run("apply", "-auto-approve", "-refresh=false", _AT_ONCE)

    def read(self, sources):
        """What each data source gives, or its error, by address."""
        self._write(sources, section="data")
        said = self._run("plan", "-json", "-out=plan", "-state=none.tfstate", _AT_ONCE, check=False)
        errors = [each["diagnostic"] for each in map(json.loads, said.splitlines()) if each["@level"] == "error"]
        assert all("address" in each and "Plugin did not" not in each["summary"] for each in errors), errors
        state = json.loads(self._run("show", "-json", "plan")).get("prior_state", {})
        found = {
            each["address"]: each["values"]
            for each in state.get("values", {}).get("root_module", {}).get("resources", ())
        }
        found |= {each["address"]: FailedError(each["summary"]) for each in errors}
        return {at: found[f"data.{at}"] for at in sources}

    def state(self):
        return json.loads((self.folder / "terraform.tfstate").read_text())

    def _write(self, blocks, imports=None, section="resource"):
        aliases = {each["provider"].partition(".")[2] for each in blocks.values() if "provider" in each}
        providers = [{"project": PROJECT}, *({"alias": project, "project": project} for project in aliases)]
        document = {
            "terraform": {"required_providers": {"google": {"source": self._source}}},
            "provider": {"google": [self._settings | each for each in providers]},
            "import": [{"to": at, "id": id_} for at, id_ in (imports or {}).items()],
        }
        for at, block in blocks.items():
            kind, name = at.split(".")
            document.setdefault(section, {}).setdefault(kind, {})[name] = block
        (self.folder / "main.tf.json").write_text(json.dumps(document, indent=1))

    def _run(self, *arguments, check=True):
        argv = [*self.enter, self._tofu, *arguments]
        done = subprocess.run(argv, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=900)
        if check and done.returncode:
            raise FailedError("\n".join([*self.api.refused, done.stderr[-6000:]]))
        return done.stdout


@contextmanager
def real_provider(folder):
    try:
        tools.check_machine()
        prefix = tools.conda_environment(_TOOLS)
    except EnvironmentFailedError as error:
        cannot_run(str(error))
    api = LocalApi()
    with loopback_only() as (enter, listener), served(api, listener) as url:
        yield Provider(prefix, folder, enter, url, api)


def without_quirks(blocks, kind=""):
    blocks = copy.deepcopy(blocks)
    for block in (block for at, block in blocks.items() if at.startswith(kind)):
        text = json.dumps(block)
        block["lifecycle"]["ignore_changes"] += [path for path, cause in QUIRKS.items() if cause in text]
    return blocks


def address_in_state(resource):
    return f"{resource['type']}.{resource['name']}"


def _planned(change):
    if forcing := change.get("replace_paths"):
        return Planned("replace", frozenset(".".join(key for key in path if isinstance(key, str)) for path in forcing))
    (action, *_), paths = change["actions"], ()
    if action == "update":
        paths = _differences(change["before"], change["after"])
    return None if action == "no-op" else Planned(action, frozenset(paths))


def _differences(old, new, path=()):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new:
            yield from _differences(old.get(key), new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _differences(*pair, path)
    elif old != new:
        yield ".".join(path)
