"""Requests over gRPC to a model that `talkport triton` wrote."""

import contextlib
import json
import urllib.parse
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
import numpy as np
import tritonclient.grpc.aio as triton
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from talkport.cli.load_test.traffic import SILENCE_SECONDS, Speak
from talkport.errors import BusyError, InputError, TalkportError

_CHANNEL = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
# Without this, a stream's errors have no code, and a full queue looks like any failure.
_WITH_CODES = {"triton_grpc_error": "true"}


@contextlib.asynccontextmanager
async def connect(url: str, key: str | None, fields: dict[str, Any]) -> AsyncIterator[Speak]:
    """Each field but `model` is one of the model's inputs."""
    address, fields = urllib.parse.urlsplit(url), dict(fields)
    model = str(fields.pop("model", "talkport"))
    headers = _WITH_CODES | ({"authorization": f"Bearer {key}"} if key else {})

    async def speak(text: str, hear: Callable[[float], None]) -> None:
        async def one_request() -> AsyncIterator[dict[str, Any]]:
            yield {"model_name": model, "inputs": [*options, _tensor("text", text, types)]}

        try:
            async for result, error in client.stream_infer(one_request(), headers=headers):
                if error:
                    raise TalkportError(f"Triton answered: {error.message()}")
                hear(len(result.as_numpy("audio")) / int(result.as_numpy("sample_rate")[0]))
        except grpc.RpcError as error:
            failure = BusyError if error.code() == grpc.StatusCode.UNAVAILABLE else TalkportError
            raise failure(f"Triton answered {error.code().name}: {error.details()}") from error

    place, tls = address.netloc, address.scheme == "grpcs"
    async with triton.InferenceServerClient(place, ssl=tls, channel_args=_CHANNEL) as client:
        types = await _input_types(client, model, headers)
        options = [_tensor(name, value, types) for name, value in fields.items()]
        yield speak


async def _input_types(client: Any, model: str, headers: dict[str, str]) -> dict[str, str]:
    try:
        found = await client.get_model_metadata(model, "", headers, client_timeout=SILENCE_SECONDS)
    except InferenceServerException as error:
        raise TalkportError(
            f"Triton does not give the model {model!r}: {error.message().rstrip('.')}. "
            "Check --model, and that --url has the gRPC port."
        ) from error
    types = {tensor.name: tensor.datatype for tensor in found.inputs}
    if "text" not in types or {"audio", "sample_rate"} - {tensor.name for tensor in found.outputs}:
        raise InputError(f"{model!r} does not take text and give audio, as `talkport triton`'s do.")
    return types


def _tensor(name: str, value: Any, types: dict[str, str]) -> Any:
    if not (kind := types.get(name)):
        raise InputError(f"The model has no input {name!r}. Choose from: {', '.join(types)}.")
    if kind == "BYTES":
        array = np.array([value if isinstance(value, str) else json.dumps(value)], object)
    else:
        array = _number(name, value, kind)
    return triton.InferInput(name, [1], kind).set_data_from_numpy(array)


def _number(name: str, value: Any, kind: str) -> Any:
    """NumPy would take the word "no" for true, and 1.5 for 1."""
    with contextlib.suppress(OverflowError, ValueError):
        if isinstance(value, int | float):
            array = np.array([value], triton_to_np_dtype(kind))
            if kind.startswith("FP") or array.item() == value:
                return array
    raise InputError(f"{name} is {value!r}, but the model takes it as {kind}.")
