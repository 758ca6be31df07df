"""Stands in for `python -m pip list`, which takes a second, and which Pulumi asks before each run of the program.

It asks so as to know which plugins to download. The sandbox has its plugins on PATH, and no network.
"""

import sys

if sys.argv[1:2] != ["list"]:
    sys.exit("The rehearsal has no network, and so no pip.")
print("[]")
