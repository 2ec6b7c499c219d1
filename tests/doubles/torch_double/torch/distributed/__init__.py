"""Part of the test double for PyTorch."""

from .distributed_c10d import *  # noqa: F403
