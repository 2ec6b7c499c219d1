"""Pretended GPUs, through the test doubles of libcuda and libnccl in tests/gpu/doubles."""

from processes import BUILD

LIBNCCL = BUILD / "doubles" / "libnccl.so.2"


def with_gpus(host, folder, count, **env):
    return host.using(LD_LIBRARY_PATH=LIBNCCL.parent, DOUBLE_DIR=folder, DOUBLE_GPUS=count, **env)
