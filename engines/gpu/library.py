"""Finds the installed TensorRT, of either kind, and collects what it logs."""

import functools
import importlib
import importlib.util
import re
from collections import deque
from pathlib import Path
from typing import Any

from talkport.engines.gpu.cuda import Gpu
from talkport.errors import EngineError, first_line
from talkport.files import cache_folder

_MODULES = ("tensorrt", "tensorrt_rtx")


class TensorRT:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.rtx: bool = module.__name__ == "tensorrt_rtx"
        self.version = f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {module.__version__}"
        if not hasattr(module.LayerType, "KV_CACHE_UPDATE"):
            raise EngineError(
                f"{self.version} cannot update a KV cache in place. "
                "Install TensorRT 10.15 or later, or a current TensorRT-RTX."
            )
        self.messages: deque[str] = deque(maxlen=10_000)
        self.errors: deque[str] = deque(maxlen=100)
        messages, errors = self.messages, self.errors

        class Logger(module.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if severity != module.ILogger.VERBOSE:
                    messages.append(message)
                if severity in (module.ILogger.ERROR, module.ILogger.INTERNAL_ERROR):
                    errors.append(message)

        self.logger = Logger()

    def failure(self, what: str) -> EngineError:
        """TensorRT reports failure as None or False, and logs the cause."""
        causes = [re.sub(r"\s+", " ", error).strip(" .") for error in self.errors]
        self.errors.clear()
        # Without a driver, every real cause is accompanied by a complaint about that.
        cause = min(causes, key=lambda cause: "cudaError 35" in cause, default="it gave no reason")
        return EngineError(f"{self.version} could not {what}: {cause}.")

    def cache_file(self, gpu: Gpu | None, kind: str) -> Path:
        """Timings and compiled kernels hold for one version on one kind of GPU."""
        name = re.sub(r"[^A-Za-z0-9.]+", "-", f"{self.version} {gpu.name if gpu else 'any'} {kind}")
        return cache_folder() / "tensorrt" / f"{name}.cache"


def is_installed() -> bool:
    return any(importlib.util.find_spec(name) for name in _MODULES)


@functools.cache  # TensorRT keeps the first logger that it is given
def find_tensorrt() -> TensorRT:
    for name in _MODULES:
        if importlib.util.find_spec(name):
            try:
                return TensorRT(importlib.import_module(name))
            except (ImportError, OSError) as error:
                raise EngineError(
                    f"{name} is installed but broken: {first_line(error)}."
                ) from error
    raise EngineError(
        "TensorRT is not installed. Install talkport with its [tensorrt] or [tensorrt-rtx] extra, "
        "or export with --no-build and run `talkport build` where it is."
    )
