"""Part of the test double for PyTorch."""

import os

__version__ = os.environ.get("DOUBLE_VERSION", "2.16.0+cu132")
