"""The probe as one file, for a machine that has nothing of ours."""

from __future__ import annotations

import base64
import io
import zipfile
from pathlib import Path

_MAIN = "import sys\nfrom runner.probe.checks import main\nsys.exit(main())\n"
_BOOTSTRAP = """\
import base64, runpy, tempfile
with tempfile.NamedTemporaryFile(suffix=".pyz") as file:
    file.write(base64.b64decode("{}"))
    file.flush()
    runpy.run_path(file.name, run_name="__main__")
"""


def zipapp() -> bytes:
    """`python3 FILE` runs it."""
    runner = Path(__file__).parents[1]
    files = {file.relative_to(runner.parent).as_posix(): file.read_text() for file in sorted(runner.rglob("*.py"))}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, text in {"__main__.py": _MAIN, **files}.items():
            # A ZipInfo has a fixed date, so the same source gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return output.getvalue()


def bootstrap() -> str:
    """`python3 -c TEXT` runs it."""
    return _BOOTSTRAP.format(base64.b64encode(zipapp()).decode())
