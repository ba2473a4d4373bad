"""Runs a bundle's encoder, which is loaded only when a voice is first cloned.

It runs once for each voice and on clips of any length, so it stays on the CPU for every target.
"""

import threading
from typing import Any

from talkport.engines.bundle import Bundle
from talkport.engines.cores import default_threads
from talkport.engines.engine import Array
from talkport.engines.errors import EngineError, first_line
from talkport.engines.manifest import GraphSpec
from talkport.engines.onnx_runtime import CPU, import_onnxruntime, open_session


class Encoder:
    def __init__(self, bundle: Bundle, graph: GraphSpec, threads: int | None) -> None:
        self._path, self._threads = bundle.folder / graph.file, threads or default_threads()
        self._outputs = [spec.name for spec in graph.outputs]
        self._session: Any = None
        self._lock = threading.Lock()  # a long clip takes gigabytes, so they take turns

    def run(self, audio: Array) -> dict[str, Array]:
        with self._lock:
            if self._session is None:
                onnxruntime = import_onnxruntime("cpu", "Cloning from a clip")
                self._session = open_session(
                    onnxruntime, self._path, CPU, self._threads, arena=False
                )
            try:
                results = self._session.run(self._outputs, {"audio": audio})
            except Exception as error:  # ONNX Runtime's exceptions share no narrower base
                raise EngineError(f"The encoder failed: {first_line(error)}.") from error
        return dict(zip(self._outputs, results, strict=True))

    def close(self) -> None:
        with self._lock:
            self._session = None
