"""Puts the `muster` executable in the wheel.

MUSTER_BUILD names a folder that already has it, as bin/muster, and whose share/ goes in too.
MUSTER_WHEEL_PLATFORM is the wheel's platform tag, where more is known than that it suits this host.
"""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def compile_executable(root: Path) -> Path:
    build = root / "build" / "wheel"
    options = ["-DMUSTER_TESTS=OFF", "-DCMAKE_EXE_LINKER_FLAGS=-s"]
    # Where scripts/setup puts conda-forge's compiler and libraries, if it uses them.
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
        build_data["pure_python"] = False
        this_host = sysconfig.get_platform().replace("-", "_")
        build_data["tag"] = "py3-none-" + os.environ.get("MUSTER_WHEEL_PLATFORM", this_host)
