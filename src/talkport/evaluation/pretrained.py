"""Loads models through transformers. Importing this module imports neither that nor torch."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from talkport.console import needing_extra
from talkport.errors import CheckpointError, InputError, first_line
from talkport.exporter.model_name import HubName, is_hub_name
from talkport.types import Array

RECOGNIZER = "openai/whisper-large-v3-turbo"
SPEAKER_MODEL = "microsoft/wavlm-base-plus-sv"
ALIGNER = "facebook/wav2vec2-base-960h"


@contextlib.contextmanager
def loading(
    name: str | os.PathLike[str], role: str, device: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Gives `from_pretrained`'s arguments for a folder, or for NAME[@REVISION] on the hub."""
    with needing_extra("eval", f"The {role}"):
        import torch
        import transformers  # noqa: F401
    try:
        torch.empty(0, device=device)
    except Exception as error:  # of several kinds, by the back end
        raise InputError(f"The {role} cannot run on {device!r}: {first_line(error)}.") from error
    place, revision = os.fspath(name), None
    if not Path(place).is_dir():
        if not is_hub_name(place) or (named := HubName.parse(place)).subfolder:
            raise CheckpointError(
                f"The {role} {name} is neither a folder nor a name on the hub, as in owner/model "
                "or owner/model@revision."
            )
        place, revision = named.repository, named.revision
    try:
        with quietly():
            yield place, {"revision": revision, "trust_remote_code": False}
    except MemoryError:
        raise
    except Exception as error:
        raise CheckpointError(
            f"Cannot load {name} as the {role}: {first_line(error)}. Give a folder, or a name on "
            "the Hugging Face hub, of such a model for transformers."
        ) from error


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' advice, which is for programmers. Only a terminal gets its bars."""
    from transformers.utils import logging

    with contextlib.ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not sys.stderr.isatty():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


class AudioModel:
    """One of the class `kind`, with its feature extractor. Make it while `loading`."""

    def __init__(self, kind: Any, place: str, options: dict[str, Any], device: str) -> None:
        import transformers

        model, found = kind.from_pretrained(
            place, **options, dtype="float32", output_loading_info=True
        )
        # transformers would leave them random. The mask's embedding serves only in training.
        if missing := [key for key in found["missing_keys"] if "masked_spec_embed" not in key]:
            raise ValueError(f"it has no {min(missing)}, so it was trained for another task")
        self._model, self._device = model.to(device), device
        self._features = transformers.AutoFeatureExtractor.from_pretrained(place, **options)
        self.sample_rate: int = self._features.sampling_rate

    def run(self, audio: Array, output: str) -> Array:
        """The named output for `audio` [samples], without its batch axis."""
        import torch

        inputs = self._features(audio, sampling_rate=self.sample_rate, return_tensors="pt")
        with torch.inference_mode():
            return np.asarray(self._model(**inputs.to(self._device))[output][0].cpu().numpy())


def resample(audio: Array, rate: int, new_rate: int) -> Array:
    import soxr

    return np.asarray(soxr.resample(audio, rate, new_rate), np.float32)
