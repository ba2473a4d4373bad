"""From a request's tensors to the arguments of `Narrator.narrate`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from talkport.engines.engine import Array
from talkport.engines.errors import InputError
from talkport.runtime.sampling import Sampling
from talkport.runtime.serving.triton.config import INPUTS, SAMPLING_INPUTS
from talkport.runtime.serving.triton.voices import SavedVoices


def read_options(tensors: Mapping[str, Array], voices: SavedVoices) -> dict[str, Any]:
    """Triton has checked each tensor's type and shape against `config.pbtxt`."""
    options = {name: _value(name, tensor) for name, tensor in tensors.items()}
    if "voice" in options:  # as a string, the library would take it for a path
        options["voice"] = voices.find(options["voice"])
    sampling = {name: options.pop(name) for name in SAMPLING_INPUTS if name in options}
    return {**options, "sampling": Sampling(**sampling)}


def refuse_parameters(parameters: Mapping[str, object]) -> None:
    """Some models take their options as a request's parameters. Here they would be ignored."""
    if misplaced := [name for name in parameters if name in INPUTS]:
        raise InputError(f"{misplaced[0]} came as a parameter, but it must be an input.")


def _value(name: str, tensor: Array) -> Any:
    if name not in INPUTS:  # an edited config.pbtxt must not open `ref_audio`, which is a path
        raise InputError(f"There is no input {name}. Choose from: {', '.join(INPUTS)}.")
    (value,) = tensor
    if isinstance(value, np.floating):
        return float(str(value))  # the 0.01 that was meant, and not 0.009999999776
    if not isinstance(value, bytes):
        return value.item()
    try:
        return value.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not valid UTF-8 (see byte {error.start}). Encode it as UTF-8."
        ) from error
