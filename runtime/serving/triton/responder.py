"""Sends one request's responses, and asks Triton whether it was cancelled."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from talkport.runtime.serving.metrics import Outcome
from talkport.types import Array

_FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# By name, since `pb_utils.TritonError` exists only once the model has been imported.
_ERROR_CODES = {"cancelled": "CANCELLED", "refused": "INVALID_ARG", "busy": "UNAVAILABLE"}


class Responder:
    """The request's own thread sends. Any thread may ask."""

    def __init__(self, sender: Any, sample_rate: int) -> None:
        self.warnings: list[str] = []
        self._sender, self._sample_rate = sender, sample_rate
        # Triton frees the request at its final response. Asking about it after that would crash.
        self._ending = threading.Lock()
        self._ended = False

    def send_audio(self, audio: Array) -> None:
        self._sender.send(self._response(audio, "", ()))

    def send_reason(self, reason: str) -> None:
        self._sender.send(self._response(np.empty(0, np.float32), reason, self.warnings))

    def end(self, outcome: Outcome, message: str = "") -> None:
        response = None
        if outcome != "finished":
            code = getattr(pb_utils.TritonError, _ERROR_CODES.get(outcome, "INTERNAL"))
            response = pb_utils.InferenceResponse(error=pb_utils.TritonError(message, code))
        with self._ending:
            self._ended = True
        self._sender.send(response, _FINAL)

    def is_cancelled(self) -> bool:
        with self._ending:
            return not self._ended and self._sender.is_cancelled()

    def _response(self, audio: Array, reason: str, warnings: Sequence[str]) -> Any:
        outputs = {
            "audio": audio,
            "sample_rate": np.array([self._sample_rate], np.int32),
            "finish_reason": np.array([reason.encode()], object),
            "warnings": np.array([warning.encode() for warning in warnings], object),
        }
        return pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in outputs.items()])
