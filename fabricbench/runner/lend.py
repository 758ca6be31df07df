"""Copies the running Python to where a container with another libc, and no Python, can run it."""

from __future__ import annotations

import shlex
import shutil
import sys
import sysconfig
from pathlib import Path


def lend_python(target: Path) -> None:
    """Copies only what this process has loaded, so call it with the whole runner imported."""
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    lent_stdlib = target / stdlib.parent.name / stdlib.name
    modules = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    # Codecs are imported on first use.
    wanted = {Path(file).resolve() for file in modules if file} | set((stdlib / "encodings").glob("*.py"))
    for file in wanted:
        if stdlib in file.parents:
            _copy(file, lent_stdlib / file.relative_to(stdlib))
    (lent_stdlib / "lib-dynload").mkdir(exist_ok=True)

    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = {Path(name) for name in mapped if ".so" in Path(name).name} - wanted
    for library in libraries:
        # The loader asks for libz.so.1, and the kernel reports libz.so.1.3.
        for alias in library.parent.glob(f"{library.name.partition('.so')[0].partition('-2.')[0]}*.so*"):
            if alias.resolve() == library:
                _copy(library, target / "shared" / alias.name)
    _copy(Path(sys.executable).resolve(), target / "python")

    loader = next(library.name for library in libraries if library.name.startswith("ld-"))
    shared = target / "shared"
    command = shlex.join([str(shared / loader), "--library-path", str(shared), str(target / "python")])
    (target / "run").write_text(f'#!/bin/sh\nPYTHONHOME={target} exec {command} -S "$@"\n')
    (target / "run").chmod(0o755)


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)
