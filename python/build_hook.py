"""Puts the `muster` executable in the wheel. MUSTER_BUILD names a build folder to take it from."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def compile_executable(root: Path) -> Path:
    build = root / "build" / "wheel"
    options = ["-DMUSTER_TESTS=OFF", "-DCMAKE_EXE_LINKER_FLAGS=-s"]
    try:
        subprocess.run(
            ["cmake", "--preset", "default", "-B", build, *options], cwd=root, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            "error: muster's executable cannot be built here\n"
            "  hint: `scripts/setup`, in a clone of muster, installs what the build needs"
        ) from error
    subprocess.run(["cmake", "--build", build, "--target", "muster"], check=True)
    return build


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        ready = os.environ.get("MUSTER_BUILD")
        build = root / ready if ready else compile_executable(root)
        build_data["shared_scripts"] = {str(build / "bin" / "muster"): "muster"}
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
