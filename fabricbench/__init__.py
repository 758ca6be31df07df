"""Everything in fabricbench that is not a Pulumi resource."""

__version__ = "1.0.0"
