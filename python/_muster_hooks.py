"""What PyTorch's entry points load. It runs in every `import torch`, so it imports next to nothing
until muster is really used, and lets no exception out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any


def _rendezvous(url: str, **options: Any) -> Any:
    from muster._url_scheme import rendezvous

    return rendezvous(url, **options)


def register_url_scheme() -> None:
    # It fails if the scheme is registered already, or PyTorch was built without `distributed`.
    with contextlib.suppress(Exception):
        from torch.distributed.rendezvous import register_rendezvous_handler

        register_rendezvous_handler("muster", _rendezvous)


def _make_handler(parameters: Any) -> Any:
    from muster._torchrun import Handler

    return Handler(parameters)


def torchrun_backend() -> Callable[[Any], Any]:
    return _make_handler
