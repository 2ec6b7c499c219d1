"""The client of a muster store: keys, rendezvous and collectives.

with muster.Client() as client:  # MUSTER_ADDR, MUSTER_JOB
    me = client.join(world_size=16)
    seed = client.broadcast("seed", os.urandom(8))

port = muster.share(server.port)  # every rank gets rank 0's port
folder = f"checkpoints/{me.run_id}"  # run_id stays the same when workers restart
"""

from muster._client import Client
from muster._errors import (
    CancelledError,
    ConflictError,
    DeniedError,
    InvalidError,
    LimitError,
    MusterError,
    NoStoreError,
    PeerFailedError,
    StateLostError,
    TimedOutError,
)
from muster._process import membership, share
from muster._types import AttemptState, Guest, Membership, RankReport

__all__ = [
    "AttemptState",
    "CancelledError",
    "Client",
    "ConflictError",
    "DeniedError",
    "Guest",
    "InvalidError",
    "LimitError",
    "Membership",
    "MusterError",
    "NoStoreError",
    "PeerFailedError",
    "RankReport",
    "StateLostError",
    "TimedOutError",
    "membership",
    "share",
]
