"""Compiles the kernels when the package is built."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            self._build_kernels()
            return
        output = Path(self._scratch.name, "engines")
        output.mkdir()
        self._build_kernels(output, output.with_name("objects"))
        for file in output.iterdir():
            build_data["force_include"][str(file)] = f"talkport/engines/{file.name}"
        # The library suits one platform, and any Python.
        platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _build_kernels(self, *folders: Path) -> None:
        """A failure is recorded in the library's place, and the package then runs without it."""
        subprocess.run([sys.executable, Path(self.root, "build_kernels.py"), *folders], check=False)
