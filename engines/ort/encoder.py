"""Runs a bundle's encoder, which is loaded only when a voice is first cloned.

It runs once for each voice and on clips of any length, so it stays on the CPU for every target.
"""

import functools
from contextlib import AbstractContextManager
from typing import Any

from talkport.engines.bundle import Bundle
from talkport.engines.cores import default_threads
from talkport.engines.manifest import GraphSpec
from talkport.engines.ort.session import CPU, import_onnxruntime, open_session
from talkport.errors import EngineError, first_line
from talkport.types import Array


class Encoder:
    """Not thread-safe. Dropping it frees its session."""

    def __init__(self, bundle: Bundle, graph: GraphSpec, threads: int | None) -> None:
        self._bundle, self._file = bundle, graph.file
        self._threads = threads or default_threads()
        self._outputs = [spec.name for spec in graph.outputs]

    def run(self, audio: Array) -> dict[str, Array]:
        session, guard = self._loaded
        with guard:
            try:
                results = session.run(self._outputs, {"audio": audio})
            except Exception as error:  # ONNX Runtime's exceptions share no narrower base
                raise EngineError(f"The encoder failed: {first_line(error)}.") from error
        return dict(zip(self._outputs, results, strict=True))

    @functools.cached_property
    def _loaded(self) -> tuple[Any, AbstractContextManager[None]]:
        onnxruntime = import_onnxruntime("cpu", "Cloning from a clip")
        bundle, weights = self._bundle, f"{self._file}.data"
        with bundle.reading(self._file, weights), (guard := bundle.guard(weights)):
            path = bundle.folder / self._file
            return open_session(onnxruntime, path, CPU, self._threads, arena=False), guard
