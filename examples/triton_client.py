"""Streams speech from a Triton server into a WAV file.

pip install "tritonclient[grpc]"
python triton_client.py "Hello." hello.wav --seed 1
my-chatbot | python triton_client.py - reply.wav
"""

import argparse
import os
import queue
import sys
import threading
import uuid
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

# The other inputs used here are strings or bytes.
TYPES = {"seed": np.uint64, "max_frames": np.int32, "flush": bool}
FLUSH = object()  # among the fragments: speak all the text so far, without waiting for more

Fragments = Iterable[object]  # strings, UTF-8 bytes or FLUSH; None is skipped


def tensors(**inputs: object) -> list[triton.InferInput]:
    made = []
    for name, value in inputs.items():
        array = np.array([value], TYPES.get(name, object))
        made.append(triton.InferInput(name, [1], np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array)
    return made


def is_last(result: triton.InferResult | Exception) -> bool:
    if isinstance(result, Exception):
        return True
    return bool(result.get_response().parameters["triton_final_response"].bool_param)


def stream(
    url: str, model: str, text: str | Fragments, **options: object
) -> Iterator[triton.InferResult]:
    """Responses as they arrive. It raises if the speech fails or is cut, and closing it cancels.

    Each speech has a gRPC stream of its own, because errors do not say which request they are for.
    """
    arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
    sequence, is_whole = uuid.uuid4().hex, isinstance(text, str)

    def send(inputs: dict[str, object], start: bool = False, end: bool = False) -> None:
        client.async_stream_infer(
            model,
            tensors(**inputs),
            sequence_id=sequence,
            sequence_start=start,
            sequence_end=end,
            enable_empty_final_response=start,  # the first request gets all of the audio
        )

    def send_fragments() -> None:
        try:
            for fragment in text:
                send({"flush": True} if fragment is FLUSH else {"text": fragment or ""})
            send({"text": ""}, end=True)
        except Exception as error:
            arrivals.put(error)

    with triton.InferenceServerClient(url) as client:
        client.start_stream(lambda result, error: arrivals.put(error or result))
        ended = False
        try:
            send({"text": text if is_whole else "", **options}, start=True, end=is_whole)
            if not is_whole:
                threading.Thread(target=send_fragments, daemon=True).start()
            while not is_last(result := arrivals.get()):
                yield result
            ended = isinstance(result, triton.InferResult | InferenceServerException)
            if isinstance(result, Exception):
                raise result
        finally:
            client.stop_stream(cancel_requests=not ended)


def save(path: Path, audio: np.ndarray, sample_rate: int) -> None:
    with path.open("wb") as file, wave.open(file) as wav:
        wav.setparams((1, 2, sample_rate, len(audio), "NONE", ""))
        wav.writeframes(np.round(audio * 32767).astype(np.int16))


def main() -> None:
    parser = argparse.ArgumentParser(description="Speak TEXT through a Triton server.")
    parser.add_argument("text", help="or - to speak standard input while it arrives")
    parser.add_argument("output", type=Path, help="a WAV file")
    parser.add_argument("--url", default="127.0.0.1:8001", help="Triton's gRPC address")
    parser.add_argument("--model", default="talkport")
    for name in "--speaker", "--voice", "--language", "--instruct", "--ref-text":
        parser.add_argument(name)
    parser.add_argument("--ref-audio", type=Path, help="a clip whose voice to clone")
    for name in "--seed", "--max-frames":
        parser.add_argument(name, type=int)
    options = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    output, chunks = options.pop("output"), []
    if options["text"] == "-":
        options["text"] = iter(lambda: os.read(sys.stdin.fileno(), 4096), b"")
    try:
        if "ref_audio" in options:
            options["ref_audio"] = options["ref_audio"].read_bytes()
        for response in stream(**options):
            chunks.append(response.as_numpy("audio"))  # a player would start on these at once
        audio, sample_rate = np.concatenate(chunks), int(response.as_numpy("sample_rate")[0])
        save(output, audio, sample_rate)
    except (InferenceServerException, OSError, OverflowError) as error:
        sys.exit(f"Error: {error}")
    for warning in response.as_numpy("warnings"):
        print(f"Warning: {warning.decode()}", file=sys.stderr)
    reason = response.as_numpy("finish_reason")[0].decode()
    print(f"Wrote {output}: {len(audio) / sample_rate:.1f} s, ended by {reason}.")


if __name__ == "__main__":
    main()
