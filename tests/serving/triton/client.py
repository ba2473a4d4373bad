"""Requests through `tritonclient`, which only `make test-triton` installs."""

import contextlib
import queue
import uuid
from dataclasses import dataclass

import numpy as np

from tests.serving.triton.server import PATIENCE

# As docs/deploying.md gives them, so that a change to a released type fails.
_TYPES = {"seed": np.uint64, "raw": bool, "greedy": bool, "normalize": bool, "pauses": bool}
_TYPES |= dict.fromkeys(("max_frames", "top_k", "predictor_top_k"), np.int32)
_TYPES |= dict.fromkeys(("temperature", "top_p", "repetition_penalty"), np.float32)
_TYPES |= dict.fromkeys(("predictor_temperature", "predictor_top_p"), np.float32)
_TYPES |= {"flush": bool, "cancel": bool, "text_timeout": np.float32}


def connect(server):
    import tritonclient.grpc

    return tritonclient.grpc.InferenceServerClient(server.grpc)


def load(server, model):
    """The error, if the model does not load."""
    from tritonclient.utils import InferenceServerException

    with connect(server) as client:
        try:
            client.load_model(model, client_timeout=PATIENCE)
        except InferenceServerException as error:
            return error.message()
    return None


@dataclass
class Answer:
    responses: list
    error: str | None

    def output(self, name):
        return [item for response in self.responses for item in response.as_numpy(name).tolist()]

    @property
    def audio(self):
        return np.array(self.output("audio"), np.float32)

    @property
    def reasons(self):
        return [reason.decode() for reason in self.output("finish_reason") if reason]


class Call(contextlib.AbstractContextManager):
    """A request that is sent at once, on a gRPC stream of its own. Leaving it cancels."""

    def __init__(self, server, model, parameters=None, version="", **inputs):
        self._connect(server, model, version)
        self._send(inputs, parameters=parameters, enable_empty_final_response=True)

    def _connect(self, server, model, version=""):
        self._model, self._version = model, version
        self._client, self._arrivals = connect(server), queue.SimpleQueue()
        self._client.start_stream(lambda result, error: self._arrivals.put(error or result))

    def _send(self, inputs, **fields):
        from tritonclient.grpc import InferInput
        from tritonclient.utils import np_to_triton_dtype

        tensors = []
        for name, value in inputs.items():
            array = np.array([value], _TYPES.get(name, object))
            tensors.append(InferInput(name, [1], np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array)
        self._client.async_stream_infer(self._model, tensors, self._version, **fields)

    def next(self):
        return self._arrivals.get(timeout=PATIENCE)

    def answer(self, *already_read):
        responses = list(already_read)
        with self:
            while not isinstance(result := self.next(), Exception):
                if result.get_response().parameters["triton_final_response"].bool_param:
                    break
                responses.append(result)
            self._client.stop_stream()  # Triton may leak a request that is cancelled as it ends
        return Answer(responses, result.message() if isinstance(result, Exception) else None)

    def __exit__(self, *exception):
        self._client.stop_stream(cancel_requests=True)
        self._client.close()


class LiveCall(Call):
    """A sequence, whose first request is sent at once."""

    def __init__(self, server, model, sequence_id=None, *, start=True, end=False, **inputs):
        self.sequence_id = sequence_id or uuid.uuid4().hex
        self._connect(server, model)
        fields = {"sequence_start": start, "sequence_end": end, "enable_empty_final_response": True}
        self._send(inputs, sequence_id=self.sequence_id, **fields)

    def add(self, *, end=False, **inputs):
        self._send(inputs, sequence_id=self.sequence_id, sequence_end=end)
        return self
