"""A test double for a PyTorch with NCCL. It has only what muster reads, and moves no data.

Its records follow FlightRecorderDetail.hpp and ProcessGroupNCCL.cpp. With DOUBLE_BACKEND=nccl2 they
follow FlightRecorderHook.hpp, and are kept in that backend's own recorder.
"""

from . import _C, distributed, version  # noqa: F401
from ._C import default_generator  # noqa: F401


class Tensor:
    pass


def __getattr__(name):
    raise AttributeError(name)
