"""From an empty Google Cloud project to a verdict on the GPU network."""

import pulumi

from stacks import build, preflight, read_settings

settings = read_settings()
preflight(settings)
for name, value in build(settings).items():
    pulumi.export(name, value)
