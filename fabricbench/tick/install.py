"""A tick's init container: installs the pinned wheels, or says why not. Standard library only."""

import contextlib
import json
import subprocess
import sys

from fabricbench.notify import webhook
from fabricbench.tick import layout

_SECONDS = 600
_PIP = "-m pip install --user --quiet --no-deps --only-binary=:all: --no-compile --no-cache-dir --no-input"
_QUIET = "--disable-pip-version-check --no-warn-script-location --root-user-action=ignore"


def main() -> int:
    orders = json.loads(layout.ORDERS.read_text())
    files = layout.requirement_files(with_bucket=bool(orders["collector"]["bucket"]))
    argv = [sys.executable, *_PIP.split(), *_QUIET.split(), *orders["pip_options"]]
    try:
        subprocess.run([*argv, *(f"--requirement={file}" for file in files)], check=True, timeout=_SECONDS)
        return 0
    except subprocess.SubprocessError:
        # pip has said why. Its words stay in the log, since they may quote the index's address.
        next_step = "Check that the pod reaches PyPI, or set collector.indexUrl."
        if "--no-index" in orders["pip_options"]:
            next_step = "Build collector.image again, from this release's Dockerfile."
        subject = f"fabricbench {orders['stack']}, {orders['run']}"
        print(said := f"{subject}: could not run.\nIts wheels could not be installed. {next_step}", flush=True)
        if url := orders["notify"]["webhook"]:
            # A traceback would quote pip's command, with the index's password.
            with contextlib.suppress(Exception):
                webhook.post(url, said)
        return 1


if __name__ == "__main__":
    sys.exit(main())
