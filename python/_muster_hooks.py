"""The entry points through which PyTorch finds `muster://` and `--rdzv-backend=muster`.

Every `import torch` runs this module. It therefore imports the muster package only once that is
really used, and registering the URL scheme never raises an exception.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any


def _rendezvous(url: str, **options: Any) -> Any:
    from muster._url_scheme import rendezvous

    return rendezvous(url, **options)


def register_url_scheme() -> None:
    # Registering fails if it was done already, or if PyTorch was built without `distributed`.
    with contextlib.suppress(Exception):
        from torch.distributed.rendezvous import register_rendezvous_handler

        register_rendezvous_handler("muster", _rendezvous)


def _make_handler(parameters: Any) -> Any:
    from muster._torchrun import Handler

    return Handler(parameters)


def torchrun_backend() -> Callable[[Any], Any]:
    return _make_handler
