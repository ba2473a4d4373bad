"""A book's throughput beside that of 8 separate requests, and its memory at two lengths."""

import argparse
import multiprocessing
import random
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import talkport
from talkport.cli.books.command import BookOptions
from talkport.cli.books.documents import read_plain
from talkport.cli.books.output import Output
from talkport.files import Inputs
from talkport.runtime.options import SpeechOptions
from talkport.runtime.prompts import builder

REQUESTS = 8
WORDS = "hello", "world", "this", "is", "a", "small", "speech", "model", "good", "morning"
GREEDY = talkport.Sampling(greedy=True)  # which is never tried again

Speak = Callable[[Path, list[str]], tuple[int, float]]  # gives the frames, and the seconds taken


def as_requests(bundle: Path, sentences: list[str]) -> tuple[int, float]:
    with talkport.load(bundle) as tts, ThreadPoolExecutor(REQUESTS) as pool:
        start = time.perf_counter()
        frames = sum(pool.map(lambda s: len(tts.speak(s, sampling=GREEDY).codes), sentences))
        return frames, time.perf_counter() - start


def as_book(bundle: Path, sentences: list[str]) -> tuple[int, float]:
    with talkport.load(bundle) as model, tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        book = read_plain(" ".join(sentences), markdown=False)
        output = Output(folder / "book.m4b", Inputs(), folder / "book.srt")
        options = SpeechOptions(sampling=GREEDY)
        BookOptions(project=folder / "kept").make(model, book, options, output, lambda _: None)
        seconds = time.perf_counter() - start
        return sum(len(np.load(take)["codes"]) for take in folder.glob("kept/*/*.npz")), seconds


def measure(speak: Speak, bundle: Path, sentences: list[str]) -> str:
    # Random weights never stop, so each sentence runs to its budget, here 0.12 s a letter.
    builder.BASE_SECONDS = 0  # type: ignore[attr-defined]
    warnings.simplefilter("ignore")
    frames, seconds = speak(bundle, sentences)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{len(sentences)} sentences, {frames / seconds:.1f} frames a second, {peak:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help=f"exported with --max-batch {REQUESTS}")
    parser.add_argument("--sentences", type=int, default=80, help="of the longer book")
    given = parser.parse_args()
    random.seed(0)
    lengths = random.choices(range(3, 7), k=given.sentences)
    sentences = [" ".join(random.sample(WORDS, k)).capitalize() + "." for k in lengths]
    for label, speak, chosen in [
        (f"{REQUESTS} requests at once", as_requests, sentences),
        ("A book", as_book, sentences),
        ("A tenth of it", as_book, sentences[: len(sentences) // 10]),
    ]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print(f"{label}: {fresh.submit(measure, speak, given.bundle, chosen).result()}")


if __name__ == "__main__":
    main()
