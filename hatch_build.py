"""Compiles the CPU kernels into the wheel. Without a compiler, the wheel is plain Python."""

import runpy
import sys
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import mac_platforms


class Kernels(BuildHookInterface):
    def initialize(self, version, build_data):
        script = runpy.run_path(str(Path(self.root, "src/etude/engine/cpu/build.py")))
        if libraries := script["build"]():
            build_data["artifacts"] += [
                f"/{path.relative_to(self.root).as_posix()}" for path in libraries
            ]
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            if sys.platform == "darwin":  # There, installers refuse some of sysconfig's names.
                system = next(mac_platforms())
            build_data["pure_python"], build_data["tag"] = False, f"py3-none-{system}"
