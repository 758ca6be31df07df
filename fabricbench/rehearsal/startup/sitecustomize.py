"""Python runs this first in each of the sandbox's processes."""

import atexit
import gc

# Loading Pulumi's SDKs makes many objects and little garbage, and looking for it doubles the time that takes.
gc.set_threshold(100_000)
# Python would look once more on its way out.
atexit.register(gc.freeze)
