"""Makes `jax.distributed.initialize()` work without arguments.

JAX has no variables for a process's rank or the number of processes. It asks a list of cluster
types, such as Slurm, for whatever the arguments and its own variables leave open. This puts muster
first in that list.
"""

from __future__ import annotations

import ctypes
import functools
import os
import socket
import sys
import threading
from typing import Any

from . import launcher
from .workers_store import WorkersStore

# This is JAX's default for `initialization_timeout`, which older releases do not pass on.
TIMEOUT_SECONDS = 300
# Those of a script, and of `python -m`.
OUTERMOST_FUNCTIONS = ("<module>", "_run_module_as_main")

_reserved_ports: list[launcher.Socket] = []


def reserve_port() -> int:
    """Returns a port that JAX's coordinator can bind, and that the kernel gives to nobody else."""
    is_dual = socket.has_dualstack_ipv6()
    holder = launcher.Socket(socket.AF_INET6 if is_dual else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if is_dual:
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    holder.bind(("", 0))
    _reserved_ports.append(holder)
    return int(holder.getsockname()[1])


def agree_on_port(timeout: float) -> int:
    """Returns the port that rank 0 has reserved for this call of initialize()."""
    if not launcher.HOSTS_STORE:
        return launcher.MASTER_PORT
    try:
        with WorkersStore(timeout) as store:
            # A worker may initialize JAX again, or run several scripts in turn.
            key = f"muster/jax/port/{store.add(f'muster/jax/calls/{launcher.RANK}', 1)}"
            if launcher.RANK == 0:
                store.set(key, str(reserve_port()))
            return int(store.get(key))
    except socket.timeout:
        message = f"rank 0 has not called jax.distributed.initialize() within {timeout:g}s"
        raise TimeoutError(message) from None


def own_device() -> int | None:
    """Returns the index of this worker's GPU, or None if it should have all that it can see."""
    workers = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    names = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    # If it sees fewer than the node has workers, they have been shared out already.
    lists = [os.environ[name].split(",") for name in names if name in os.environ]
    if workers == 1 or any(len(each) < workers for each in lists):
        return None
    return int(os.environ.get("LOCAL_RANK", "0"))


def use_gloo_interface() -> None:
    """JAX's collectives on CPUs listen where the host's name leads, which may be loopback, and do
    not read the variable with which the launcher corrects that."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    native: Any = getattr(sys.modules.get("jax._src.lib"), "_jax", None)
    if interface and hasattr(native, "make_gloo_tcp_collectives"):
        make = native.make_gloo_tcp_collectives
        native.make_gloo_tcp_collectives = functools.partial(make, interface=interface)


def clean_variables() -> None:
    """JAX takes an empty value for an address, and a carriage return for a part of one."""
    for name in ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS", "JAX_LOCAL_DEVICE_IDS"):
        if value := os.environ.pop(name, "").strip():
            os.environ[name] = value


def has_died_of_exception() -> bool:
    # Python sets this as it prints a traceback. pytest sets it too, but catches the exception, so
    # its traceback does not start at the outermost frame.
    trace = getattr(sys, "last_traceback", None)
    if trace is None or threading.main_thread().is_alive() or hasattr(sys, "ps1"):
        return False
    return trace.tb_frame.f_back is None and trace.tb_frame.f_code.co_name in OUTERMOST_FUNCTIONS


def skip_wait_after_exception(state: Any) -> None:
    """As a process exits, JAX waits up to five minutes for the others to do so too. If it has died
    of an exception they never will, and the launcher could not tell that it has failed."""
    shut_down = state.shutdown

    def shut_down_unless_failed() -> None:
        if state.client is None or not has_died_of_exception():
            shut_down()
            return
        # These must never be freed, since their destructors may wait too.
        for part in vars(state).values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(part))

    state.shutdown = shut_down_unless_failed


def install(distributed: Any) -> None:
    """`distributed` is the module jax._src.distributed."""
    base = distributed.clusters.ClusterEnv

    class MusterCluster(base):  # type: ignore[misc,valid-type]
        name = "muster"
        gave_rank = False

        @classmethod
        def is_env_present(cls) -> bool:
            # On a TPU, JAX learns more from the machine than the launcher knows.
            return not getattr(sys.modules[base.__module__], "running_in_cloud_tpu_vm", False)

        @classmethod
        def get_coordinator_address(cls, timeout_secs: int | None = None, **_: Any) -> str:
            host = launcher.MASTER_ADDR
            port = os.environ.get("JAX_COORDINATOR_PORT", "").strip()
            port = port or str(agree_on_port(timeout_secs or TIMEOUT_SECONDS))
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

        @classmethod
        def get_process_count(cls) -> int:
            return launcher.WORLD_SIZE

        @classmethod
        def get_process_id(cls) -> int:
            cls.gave_rank = True
            return launcher.RANK

        @classmethod
        def get_local_process_id(cls) -> int | None:
            # A script that passes its own rank keeps the devices that it has under torchrun.
            return own_device() if cls.gave_rank else None

    base._cluster_types.remove(MusterCluster)
    base._cluster_types.insert(0, MusterCluster)
    use_gloo_interface()
    clean_variables()
    skip_wait_after_exception(distributed.global_state)
