"""The Hatch build hook that puts the `muster` executable in the wheel.

It compiles the executable, unless MUSTER_BUILD names a folder that already has it as bin/muster.
That folder's share/ then goes in the wheel too; without one, store.proto alone does.
MUSTER_WHEEL_PLATFORM sets the wheel's platform tag, such as manylinux_2_28_x86_64. The default is
this host's platform.
"""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTO = "proto/muster/v1/store.proto"


def compile_executable(root: Path) -> Path:
    build = root / "build" / "wheel"
    options = ["-DMUSTER_TESTS=OFF", "-DCMAKE_EXE_LINKER_FLAGS=-s"]
    # If scripts/setup took the compiler and libraries from conda-forge, they are in this folder.
    env = os.environ | {"PATH": f"{root}/build/toolchain/bin:{os.environ['PATH']}"}
    try:
        subprocess.run(
            ["cmake", "--preset", "default", "-B", build, *options], cwd=root, env=env, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            "error: muster's executable cannot be built here\n"
            "  hint: `scripts/setup`, in a clone of muster, installs what the build needs"
        ) from error
    subprocess.run(["cmake", "--build", build, "--target", "muster"], env=env, check=True)
    return build


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        ready = os.environ.get("MUSTER_BUILD")
        build = root / ready if ready else compile_executable(root)
        build_data["shared_scripts"] = {str(build / "bin" / "muster"): "muster"}
        if (build / "share").is_dir():
            build_data["shared_data"] = {str(build / "share"): "share"}
        else:
            build_data["shared_data"] = {str(root / PROTO): f"share/muster/{PROTO}"}
        build_data["pure_python"] = False
        this_host = sysconfig.get_platform().replace("-", "_")
        build_data["tag"] = "py3-none-" + os.environ.get("MUSTER_WHEEL_PLATFORM", this_host)
