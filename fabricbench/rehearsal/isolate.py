"""Builds the sandbox, and becomes its first process: `python -m fabricbench.rehearsal.isolate SPEC`.

Privileged pods run in here, so it is built in two steps. The first makes a new root out of memory, with only
what is needed bound in read-only, and gives up root if it had it. The second enters a user namespace, which
locks those mounts against everything inside. The first process ends when its standard input closes, and the
kernel then ends all the others, however the rehearsal itself was ended.
"""

import ctypes
import json
import os
import struct
import sys
import threading
from pathlib import Path
from typing import Any

from fabricbench.rehearsal.layout import ENDPOINT, GATEWAY, HOME, SYSTEM_DIRS

NOBODY = 65534
_NEWNS, _NEWUTS, _NEWIPC, _NEWUSER, _NEWPID, _NEWNET = (1 << bit for bit in (17, 26, 27, 28, 29, 30))
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_SYS_PIVOT_ROOT, _SYS_MOUNT_SETATTR = 155, 442
_AT_FDCWD, _AT_RECURSIVE, _DETACH, _SET_DUMPABLE = -100, 0x8000, 2, 4
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_WRITABLE = (
    "tmp",
    "run",
    "var",
    "var/lib",
    "var/log",
    "var/tmp",
    "etc",
    "dev",
    "dev/shm",
    "home/kubernetes",
    HOME.name,
)
_ETC = {
    "passwd": f"root:x:0:0::{HOME}:/bin/sh\nuser:x:1000:1000::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
    "hosts": f"127.0.0.1 localhost rehearsal node0 node1\n{GATEWAY} {ENDPOINT}\n",
    # No DNS: no name outside resolves, just as no address outside is routed.
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "resolv.conf": "",
    "fonts.conf": "<fontconfig/>\n",
    "machine-id": "0" * 31 + "1\n",
}
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: Any) -> None:
    encoded = (os.fsencode(each) if isinstance(each, str | Path) else each for each in arguments)
    if getattr(_libc, name)(*encoded) < 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments[:2]}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str | Path, target: Path, kind: str | None, flags: int = 0, options: str | None = None) -> None:
    _call("mount", source, target, kind, ctypes.c_ulong(flags), options)


def _make_read_only(target: Path) -> None:
    attributes = struct.pack("4Q", 1, 0, 0, 0)
    _call("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, target, _AT_RECURSIVE, attributes, ctypes.c_size_t(32))


def _become_root_of(namespaces: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEWUSER | namespaces)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _new_root(shared: list[str]) -> None:
    # The old root is stepped out of first, so that nothing in it can be hidden by our own mount point.
    stage = Path("/tmp")
    _mount("none", Path("/"), None, _RECURSIVE | _PRIVATE)
    _mount("stage", stage, "tmpfs")
    (stage / "old").mkdir()
    (stage / "new").mkdir()
    _call("syscall", _SYS_PIVOT_ROOT, stage, stage / "old")
    os.chdir("/")
    old, new = Path("/old"), Path("/new")
    _mount("sandbox", new, "tmpfs", options="mode=755")

    def bind(path: str, *, read_only: bool = True) -> None:
        source, target = old / path[1:], new / path[1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(source.readlink())
        elif source.exists():
            target.mkdir(exist_ok=True) if source.is_dir() else target.touch()
            _mount(source, target, None, _BIND | _RECURSIVE)
            if read_only:
                _make_read_only(target)

    for name in _WRITABLE:
        (new / name).mkdir(parents=True)
        (new / name).chmod(0o777)
    for name, text in _ETC.items():
        (new / "etc" / name).write_text(text)
    (new / "var/run").symlink_to("/run")
    (new / "dev/fd").symlink_to("/proc/self/fd")
    # Containers can mount their own /proc and /sys only if these are whole. No user of ours may write to them.
    for path in ("/proc", "/sys", *(f"/dev/{device}" for device in _DEVICES)):
        bind(path, read_only=False)
    _make_read_only(new / "sys/fs/cgroup")
    for path in (*SYSTEM_DIRS, "/etc/ld.so.cache", "/etc/alternatives", *shared):
        # What lies behind a link, as in a linked virtual environment, is shared under its real name too.
        behind_a_link = any((new / parent.relative_to("/")).is_symlink() for parent in Path(path).parents)
        if not (behind_a_link or os.path.lexists(new / path[1:])):
            bind(path)
    os.chdir(new)
    _call("syscall", _SYS_PIVOT_ROOT, ".", ".")
    _call("umount2", ".", _DETACH)
    os.chdir("/")


def _enter(shared: list[str]) -> None:
    os.umask(0o022)
    if real_root := Path("/proc/self/uid_map").read_text().split()[2] != "1" and os.geteuid() == 0:
        _call("unshare", _NEWNS)
    else:
        _become_root_of(_NEWNS)
        # A cgroup namespace would let a pod mount the user's own cgroup afresh, and writable.
        Path("/proc/sys/user/max_cgroup_namespaces").write_text("0")
    _new_root(shared)
    if real_root:
        # Mapped to the real root, a pod would own the host's sysctls.
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        _call("prctl", _SET_DUMPABLE, 1, 0, 0, 0)
    _become_root_of(_NEWNS | _NEWNET | _NEWPID | _NEWUTS | _NEWIPC)


def _be_init(spec: dict[str, Any]) -> None:
    _mount("proc", Path("/proc"), "proc")
    _call("sethostname", "rehearsal", 9)
    if (service := os.fork()) == 0:
        os.execv(sys.executable, [sys.executable, "-m", spec["service"], json.dumps(spec)])

    def end_with_the_rehearsal() -> None:
        sys.stdin.read()
        os._exit(0)

    threading.Thread(target=end_with_the_rehearsal, daemon=True).start()
    while os.wait()[0] != service:
        pass
    os._exit(1)


def main() -> None:
    spec = json.loads(sys.argv[1])
    try:
        _enter(sorted(spec["shared"]))
        if (init := os.fork()) == 0:
            _be_init(spec)
    except OSError as error:
        sys.exit(str(error))
    print(init, flush=True)
    os.waitpid(init, 0)


if __name__ == "__main__":
    main()
