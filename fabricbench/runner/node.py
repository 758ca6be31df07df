"""Gets one pod ready to host ranks: the user's setup, the environment, and an SSH server."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from typing import Callable

from .launchers import prepend
from .plan import KEY_DIR, NO_LAUNCHER, SAVED_ENV, SSH_PORT, WORK_DIR, Plan
from .transcript import RunnerError


def wait_for(ready: Callable[[], bool], seconds: float, code: str, what: str, every: float = 0.05) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise RunnerError(code, f"Waited {seconds:.0f} s for {what}.")
        time.sleep(every)


def get_ready(plan: Plan) -> dict[str, str]:
    env = environment(plan)
    if plan["setup"]:
        env = _after_setup(plan, env)
    SAVED_ENV.write_text(json.dumps(env))
    if plan["launcher"] != NO_LAUNCHER:
        _start_sshd(plan, env)
    return env


def environment(plan: Plan) -> dict[str, str]:
    # The lent Python needs PYTHONHOME, and would break any other with it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    env["LD_LIBRARY_PATH"] = prepend(plan["library_path"], env.get("LD_LIBRARY_PATH"))
    return env


def saved_environment() -> dict[str, str]:
    env: dict[str, str] = json.loads(SAVED_ENV.read_text())
    return env


def _after_setup(plan: Plan, env: dict[str, str]) -> dict[str, str]:
    exported = WORK_DIR / "setup.env"
    script = "\n".join([*plan["setup"], f"env -0 >{exported}"])
    try:
        shell = shutil.which("bash") or "sh"
        status = subprocess.run([shell, "-ec", script], env=env, timeout=plan["start_timeout"]).returncode
    except subprocess.TimeoutExpired:
        raise RunnerError("setup-failed", "The setup commands outlasted startTimeout.") from None
    if status or not exported.exists():
        raise RunnerError("setup-failed", f"The setup commands ended early, with code {status}.")
    pairs = (entry.partition("=") for entry in os.fsdecode(exported.read_bytes()).split("\0") if entry)
    return {name: value for name, _, value in pairs}


def _start_sshd(plan: Plan, env: dict[str, str]) -> None:
    """Our own configuration and key: the one baked into a public image is known to everyone."""
    sshd = shutil.which("sshd", path=f"{env.get('PATH', '')}:/usr/sbin:/sbin")
    if not sshd:
        raise RunnerError("missing-program", "The image has no sshd.")
    # sshd gives a session none of the container's variables, and MPI's daemons need them.
    exports = [f"export {name}={shlex.quote(env[name])}" for name in env if re.fullmatch(r"[A-Za-z]\w*", name)]
    (WORK_DIR / "session.sh").write_text("\n".join([*exports, 'exec sh -c "$SSH_ORIGINAL_COMMAND"\n']))
    (WORK_DIR / "known_hosts").write_text(f"fabricbench {(KEY_DIR / 'id.pub').read_text()}\n")
    _configure(
        "ssh_config",
        Port=SSH_PORT,
        IdentityFile=KEY_DIR / "id",
        IdentitiesOnly="yes",
        HostKeyAlias="fabricbench",
        UserKnownHostsFile=WORK_DIR / "known_hosts",
        StrictHostKeyChecking="yes",
        CheckHostIP="no",
        BatchMode="yes",
        ConnectTimeout=20,
        LogLevel="ERROR",
    )
    _configure(
        "sshd_config",
        Port=SSH_PORT,
        HostKey=KEY_DIR / "id",
        AuthorizedKeysFile=KEY_DIR / "id.pub",
        AuthenticationMethods="publickey",
        PermitRootLogin="prohibit-password",
        StrictModes="no",
        PidFile="none",
        ForceCommand=f"/bin/sh {WORK_DIR / 'session.sh'}",
        LogLevel="ERROR",
    )
    subprocess.run(["mkdir", "-p", "/run/sshd"], check=False)
    log = WORK_DIR / "sshd.log"
    with log.open("wb") as file:
        server = subprocess.Popen([sshd, "-D", "-e", "-f", str(WORK_DIR / "sshd_config")], stderr=file)

    def listening() -> bool:
        if server.poll() is not None:
            raise RunnerError("sshd-failed", f"sshd did not start: {log.read_text().strip()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", SSH_PORT)) == 0

    wait_for(listening, plan["start_timeout"], "sshd-failed", "sshd to listen")


def _configure(name: str, **options: object) -> None:
    (WORK_DIR / name).write_text("".join(f"{key} {value}\n" for key, value in options.items()))
