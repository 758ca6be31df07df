"""Python runs this first in each of the sandbox's processes."""

import atexit
import gc
import os

# Loading Pulumi's SDKs makes many objects and little garbage, and looking for it doubles the time that takes.
gc.set_threshold(100_000)
# Python would look once more on its way out.
atexit.register(gc.freeze)

# The fault that puts the cloud's clock that many seconds ahead. The program and its providers keep the same time.
_CLOCK = "/rehearsal/faults/clock"
if os.access(_CLOCK, os.R_OK):
    from fabricbench.collect.clock import Clock
    from fabricbench.rehearsal.scheduler import now

    Clock.time = lambda self: now().timestamp()  # type: ignore[method-assign]
