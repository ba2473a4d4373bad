"""The class that a repository's `model.py` imports. Triton makes one for each instance.

Each has a process, a loaded bundle and a scheduler of its own. A thread for each speech reads its
stream, and one more asks Triton about cancellations, of which it gives no notice.
"""

import json
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import triton_python_backend_utils as pb_utils

from talkport import Stream, load
from talkport.engines.cores import usable_cores
from talkport.engines.kernels import choose_kernels
from talkport.errors import BusyError, EngineError, InputError, TalkportError
from talkport.runtime.audio.clock import PlaybackClock
from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.serving import MAX_QUEUE
from talkport.runtime.serving.metrics import Outcome
from talkport.runtime.serving.triton.inputs import Request, read_options, read_text
from talkport.runtime.serving.triton.metrics import Metrics
from talkport.runtime.serving.triton.repository import BUNDLE_FOLDER, VOICES_FOLDER
from talkport.runtime.serving.triton.responder import Responder
from talkport.runtime.serving.triton.sequences import CANCELLED, Sequence, Sequences
from talkport.runtime.serving.triton.voices import SUFFIX, NamedVoices
from talkport.warnings import noting_ignored_options, redirected_warnings

Default = TypeVar("Default")

_POLL_SECONDS = 0.025
_CHECK_SECONDS = 0.5  # that one request's checks may hold up the others
_WARM_UP_FRAMES = 8


@dataclass(eq=False)
class _Speech:
    """All of its responses answer its `first` request."""

    first: Request
    sequence: Sequence
    responder: Responder
    stream: Stream | None = None
    checked: threading.Event = field(default_factory=threading.Event)  # or it has ended
    refused: bool = False


class TritonPythonModel:
    """Its name and its public methods are those that Triton's Python backend calls."""

    def initialize(self, args: Mapping[str, str]) -> None:
        try:
            _check_numpy()
            with redirected_warnings(pb_utils.Logger.log_warn):
                self._load(args)
        except TalkportError as error:
            raise pb_utils.TritonModelException(str(error)) from None
        labels = {"model": args["model_name"], "version": args["model_version"]}
        self._metrics = Metrics({**labels, "model_instance": args["model_instance_name"]})
        self._open: dict[_Speech, threading.Thread] = {}
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def is_ready(self) -> bool:
        return self._tts.status().healthy

    def execute(self, requests: list[Any]) -> None:
        """Does not wait for the speech: Triton gives an instance no request while it executes."""
        (given,) = requests  # as `max_batch_size` is 0
        responder = Responder(given.get_response_sender(), self._tts.sample_rate)
        if not self._accept(_read_request(given), responder):
            # The client has its own error by now. Triton counts a failure only if this raises.
            raise pb_utils.TritonModelException("A request was refused.")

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
        self._max_queue = _parameter(config, "max_queue", MAX_QUEUE)
        self._tts = load(
            folder / BUNDLE_FOLDER,
            threads=threads,
            device=device,
            max_queue=self._max_queue,
            thinker=False,
        )
        manifest = self._tts.manifest
        pb_utils.Logger.log_info(f"{args['model_name']} has kernels: {choose_kernels(manifest)}")
        self._sequences = Sequences(reachable=_keeps_sequences_together(config))
        self._voices = NamedVoices(sorted((folder / VOICES_FOLDER).glob(f"*{SUFFIX}")), manifest)
        with redirected_warnings(lambda message: None):  # nobody hears the warm-up
            list(self._tts.stream(sample_text(manifest), seed=0, max_frames=_WARM_UP_FRAMES))

    def _accept(self, request: Request, responder: Responder) -> bool:
        """False if it has been refused."""
        try:
            sequence = self._sequences.take(request)
        except InputError as error:
            responder.end("refused", str(error))
            self._metrics.note_outcome("refused", PlaybackClock())
            return False
        if not sequence:  # it went to a speech that is under way
            responder.end("finished")
            return True
        speech = _Speech(request, sequence, responder)
        self._open[speech] = threading.Thread(target=self._serve, args=[speech], daemon=True)
        self._open[speech].start()
        speech.checked.wait(_CHECK_SECONDS)
        return not speech.refused

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for speech in self._open.copy():
                cancelled = speech.sequence.cancellation or speech.responder.is_cancelled()
                if cancelled and speech.stream:
                    speech.stream.cancel()
            status = self._tts.status()
            self._metrics.note_load(status.rows_held, status.queued, len(self._open))

    def _serve(self, speech: _Speech) -> None:
        clock = PlaybackClock()
        try:
            with redirected_warnings(speech.responder.warnings.append):
                outcome, message = self._speak(speech, clock)
        except InputError as error:
            outcome, message = "refused", str(error)
        except BusyError as error:
            outcome, message = "busy", str(error)
        except Exception as error:  # whatever it is, the client must not wait for ever
            pb_utils.Logger.log_error(traceback.format_exc())
            known = isinstance(error, TalkportError)
            outcome, message = "failed", str(error) if known else "The speech failed. See the log."
        try:
            speech.sequence.close()
            speech.responder.end(outcome, message)
            speech.refused = outcome in ("refused", "busy")
            self._metrics.note_outcome(outcome, clock)
        finally:
            speech.checked.set()
            del self._open[speech]

    def _open_stream(self, speech: _Speech) -> Stream:
        status = self._tts.status()
        # The stream would say so too, but only at its first read, which Triton does not count.
        # Nor does it know of those who are still opening theirs, each perhaps with a clip to clone.
        opening = sum(other.stream is None for other in self._open.copy() if other is not speech)
        others = min(len(self._open) - 1, status.rows_held + status.queued + opening)
        if others >= status.rows + max(self._max_queue, 1):
            raise BusyError("All rows are in use, and the queue is full. Try again shortly.")
        options = read_options(speech.first, self._voices, self._tts.manifest.cloning)
        text = read_text(speech.first) if speech.first.ends else speech.sequence
        if options.ref_audio is not None:  # nobody else should wait while it is cloned
            speech.checked.set()
        with noting_ignored_options(None):
            return self._tts.open(text, **vars(options))

    def _speak(self, speech: _Speech, clock: PlaybackClock) -> tuple[Outcome, str]:
        """The outcome and, unless the speech was finished, an error's message."""
        responder = speech.responder
        speech.stream = stream = self._open_stream(speech)
        speech.checked.set()
        with stream:
            for chunk in stream:
                clock.deliver(chunk.duration)
                if len(chunk.audio):
                    responder.send_audio(chunk.audio)
        if (reason := stream.finish_reason) in (None, "cancelled"):
            return "cancelled", speech.sequence.cancellation or CANCELLED
        responder.send_reason(str(reason))
        if stream.cuts:
            return "cut", stream.cuts[0]  # an error too, for clients that take only the audio
        return "finished", ""


def _read_request(given: Any) -> Request:
    """Its tensors lie in memory that Triton shares only until `execute` returns."""
    inputs = {tensor.name(): tensor.as_numpy().reshape(())[()] for tensor in given.inputs()}
    parameters = json.loads(given.parameters() or "{}")
    if not (sequence_id := given.correlation_id()):
        return Request(inputs, parameters)
    starts = bool(given.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START)
    ends = bool(given.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
    return Request(inputs, parameters, sequence_id, starts, ends)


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


def _keeps_sequences_together(config: dict[str, Any]) -> bool:
    """Without its sequence batcher, Triton gives each request to whichever instance is free."""
    instances = sum(g["count"] * max(len(g["gpus"]), 1) for g in config["instance_group"])
    return instances == 1 or "sequence_batching" in config


def _share_of_cores(config: dict[str, Any]) -> int | None:
    """Left to itself, each CPU instance would take every core."""
    count: int = sum(g["count"] for g in config["instance_group"] if g["kind"] == "KIND_CPU")
    return max(usable_cores() // count, 1) if count > 1 else None
