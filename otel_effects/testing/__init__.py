"""For your own tests: faults on a fake clock, and a check of what a surface must refuse.

The names below are public. Every submodule is private.
"""

from otel_effects.testing.contract_check import check_surface
from otel_effects.testing.sandbox import Faults, Sandbox

__all__ = ["Faults", "Sandbox", "check_surface"]
