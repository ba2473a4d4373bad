"""The class that a repository's `model.py` imports. Triton makes one for each instance.

Each has a process, a loaded bundle and a scheduler of its own. A thread for each request reads its
stream, and one more asks Triton about cancellations, of which it gives no notice.
"""

import json
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import triton_python_backend_utils as pb_utils

from talkport import load
from talkport.engines.cores import usable_cores
from talkport.engines.kernels import choose_kernels
from talkport.errors import BusyError, EngineError, InputError, TalkportError
from talkport.runtime.audio.clock import PlaybackClock
from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.serving import MAX_QUEUE
from talkport.runtime.serving.metrics import Outcome
from talkport.runtime.serving.triton.inputs import read_request, refuse_parameters
from talkport.runtime.serving.triton.metrics import Metrics
from talkport.runtime.serving.triton.repository import BUNDLE_FOLDER, VOICES_FOLDER
from talkport.runtime.serving.triton.responder import Responder
from talkport.runtime.serving.triton.voices import SUFFIX, SavedVoices
from talkport.warnings import noting_ignored_options, redirected_warnings

Default = TypeVar("Default")

_POLL_SECONDS = 0.025
_WARM_UP_FRAMES = 8


class TritonPythonModel:
    """Its name and its three public methods are those that Triton's Python backend calls."""

    def initialize(self, args: Mapping[str, str]) -> None:
        try:
            _check_numpy()
            with redirected_warnings(pb_utils.Logger.log_warn):
                self._load(args)
        except TalkportError as error:
            raise pb_utils.TritonModelException(str(error)) from None
        labels = {"model": args["model_name"], "version": args["model_version"]}
        self._metrics = Metrics({**labels, "model_instance": args["model_instance_name"]})
        self._open: dict[Responder, threading.Thread] = {}
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def execute(self, requests: list[Any]) -> None:
        """Returns at once, since Triton gives an instance no request while it executes."""
        for request in requests:
            sample_rate = self._tts.sample_rate
            responder = Responder(request.get_response_sender(), sample_rate)
            # The tensors lie in memory that Triton shares only until this returns.
            tensors = {tensor.name(): tensor.as_numpy().copy() for tensor in request.inputs()}
            work = responder, tensors, request.parameters()
            self._open[responder] = threading.Thread(target=self._serve, args=work, daemon=True)
            self._open[responder].start()

    def finalize(self) -> None:
        """Triton calls this once every request has had its final response."""
        for thread in self._open.copy().values():
            thread.join()
        self._closed.set()
        self._watcher.join()
        self._tts.close()
        del self._metrics  # any later, it would wait for ever for Triton to answer

    def _load(self, args: Mapping[str, str]) -> None:
        folder = Path(args["model_repository"], args["model_version"])
        config = json.loads(args["model_config"])
        on_gpu = args["model_instance_kind"] == "GPU"
        device = int(args["model_instance_device_id"]) if on_gpu else None
        threads = _parameter(config, "threads", _share_of_cores(config))
        max_queue = _parameter(config, "max_queue", MAX_QUEUE)
        self._tts = load(
            folder / BUNDLE_FOLDER,
            threads=threads,
            device=device,
            max_queue=max_queue,
            thinker=False,
        )
        manifest = self._tts.manifest
        pb_utils.Logger.log_info(f"{args['model_name']} has kernels: {choose_kernels(manifest)}")
        self._voices = SavedVoices(sorted((folder / VOICES_FOLDER).glob(f"*{SUFFIX}")), manifest)
        with redirected_warnings(lambda message: None):  # nobody hears the warm-up
            list(self._tts.stream(sample_text(manifest), seed=0, max_frames=_WARM_UP_FRAMES))

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for responder in self._open.copy():
                responder.pass_on_cancellation()
            status = self._tts.status()
            self._metrics.note_load(status.rows_held, status.queued)

    def _serve(self, responder: Responder, tensors: dict[str, Any], parameters: str) -> None:
        clock = PlaybackClock()
        try:
            refuse_parameters(json.loads(parameters or "{}"))
            with redirected_warnings(responder.warnings.append):
                outcome, message = self._speak(responder, tensors, clock)
        except InputError as error:
            outcome, message = "refused", str(error)
        except BusyError as error:
            outcome, message = "busy", str(error)
        except Exception as error:  # whatever it is, the client must not wait for ever
            pb_utils.Logger.log_error(traceback.format_exc())
            known = isinstance(error, TalkportError)
            outcome, message = "failed", str(error) if known else "The speech failed. See the log."
        try:
            responder.end(outcome, message)
            self._metrics.note_outcome(outcome, clock)
        finally:
            del self._open[responder]

    def _speak(
        self, responder: Responder, tensors: dict[str, Any], clock: PlaybackClock
    ) -> tuple[Outcome, str]:
        """The outcome and, unless the speech was finished, an error's message."""
        text, options = read_request(tensors, self._voices)
        with noting_ignored_options(None):
            stream = self._tts.open(text, **vars(options))
        with stream:
            responder.stream = stream
            for chunk in stream:
                clock.deliver(chunk.duration)
                if len(chunk.audio):
                    responder.send_audio(chunk.audio)
        if (reason := stream.finish_reason) in (None, "cancelled"):
            return "cancelled", "The request was cancelled."
        responder.send_reason(str(reason))
        if stream.cuts:
            return "cut", stream.cuts[0]  # an error too, for clients that take only the audio
        return "finished", ""


def _check_numpy() -> None:
    """A backend built for NumPy 1 loads under NumPy 2, and then misreads every array."""
    sent = np.arange(1, 4, dtype=np.float32)
    # A tensor gives back the very array that it was made from. One from DLPack makes a new array
    # over its memory, as a request's tensor does.
    source = pb_utils.Tensor("probe", sent)
    received = pb_utils.Tensor.from_dlpack("probe", source).as_numpy()
    if not np.array_equal(received, sent):
        raise EngineError(
            f"This Triton corrupts tensors under NumPy {np.__version__}: {sent.tolist()} became "
            f"{received.tolist()}. Install 'numpy<2' in its Python environment."
        )


def _parameter(config: dict[str, Any], name: str, default: Default) -> int | Default:
    if name not in config["parameters"]:
        return default
    if not (value := config["parameters"][name]["string_value"].strip()).isdecimal():
        raise InputError(f"In config.pbtxt, {name} is {value!r}, but it must be a whole number.")
    return int(value)


def _share_of_cores(config: dict[str, Any]) -> int | None:
    """Left to itself, each CPU instance would take every core."""
    count: int = sum(g["count"] for g in config["instance_group"] if g["kind"] == "KIND_CPU")
    return max(usable_cores() // count, 1) if count > 1 else None
