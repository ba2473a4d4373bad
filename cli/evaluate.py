"""The `talkport eval` command."""

import functools
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import click

from talkport import Synthesizer, load
from talkport.cli.options import PATH, device_option, json_option, speech_options, threads_option
from talkport.cli.reports import print_report
from talkport.cli.speaking import Advance
from talkport.cli.text_input import read_file
from talkport.console import needing_extra, progress_bars
from talkport.engines.bundle import open_bundle
from talkport.errors import InputError, TalkportError
from talkport.evaluation.pretrained import RECOGNIZER, SPEAKER_MODEL
from talkport.evaluation.sentences import DEMO, Sentence, built_in, read_sentences
from talkport.files import Inputs, atomic_file, check_writable
from talkport.models.cache import find_bundle
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.decoding import check_encoding
from talkport.runtime.text.pronunciations import read_pronunciations

T = TypeVar("T")


def _share(given: str) -> float:
    """A bare 5 could mean either, and as 500% it would let every bundle pass."""
    number, percent, _ = (given := given.strip()).partition("%")
    try:
        share = float(Decimal(number) / (100 if percent else 1))  # in floats, 0.7% is under 7/1000
    except (ArithmeticError, ValueError):
        share = -1
    if not (0 <= share < 1 and given == number + percent):
        raise ValueError(f"{given!r} is not a share under 100%. Write it as 5% or 0.05.")
    return share


@click.command("eval")
@click.argument("bundles", metavar="BUNDLE...", nargs=-1, required=True)
@click.option(
    "--sentences",
    "file",
    type=PATH,
    show_default="built in, for the --language",
    help="A sentence on each line, or a list in Seed-TTS-eval's form.",
)
@click.option("--encoding", help="Of that file, if it is not UTF-8 or UTF-16.")
@click.option("--seeds", type=click.IntRange(1, 1000), default=3, help="Takes of each sentence.")
@click.option("--max-wer", type=_share, metavar="SHARE", help="Fail above this, such as 5%.")
@click.option("--report", "page", type=PATH, help="Also write this .html file, to listen to.")
@json_option
@click.option("--recognizer", default=RECOGNIZER, help="A name on the hub, or a folder.")
@click.option("--speaker-model", default=SPEAKER_MODEL, help="Likewise, or `none`.")
@click.option(
    "--similar-to",
    type=PATH,
    show_default="the clip that is cloned",
    help="A clip of the voice that the speech should have.",
)
@click.option("--judge-device", default="cpu", help="Where torch runs those two, such as cuda.")
@speech_options
@threads_option
@device_option
def evaluate(
    bundles: tuple[str, ...],
    file: Path | None,
    encoding: str | None,
    seeds: int,
    max_wer: float | None,
    page: Path | None,
    as_json: bool,
    recognizer: str,
    speaker_model: str,
    similar_to: Path | None,
    judge_device: str,
    threads: int | None,
    device: int | None,
    **flags: Any,
) -> None:
    """Judge how each BUNDLE speaks, side by side: its errors, voice, runaways, pace and speed."""
    with needing_extra("eval", "Evaluating"):
        from talkport.evaluation.judges import Recognizer, SpeakerModel
        from talkport.evaluation.report import Report
        from talkport.evaluation.takes import Evaluator, check_sentences
    # Everything that can be checked without a model comes first: those may take minutes to get.
    sayings = flags["pronounce"]
    flags["pronounce"] = sayings and read_pronunciations(read_file(sayings, None), str(sayings))
    options = SpeechOptions.from_flat(flags)
    check_encoding(encoding)
    sentences = read_sentences(read_file(file, encoding), file) if file else None
    for clip in filter(None, [similar_to, flags["ref_audio"]]):
        clip.open("rb").close()
    if page:
        check_writable(page)
        if page.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"Cannot write {page}: the name must end in .html.")
        Inputs([file, sayings]).protect_from(page)
    folders = [find_bundle(bundle, device) for bundle in bundles]
    manifests = [open_bundle(folder).manifest for folder in folders]
    has_demo = any(manifest.voices.demo_voice for manifest in manifests)
    if (has_demo or not sentences) and (options.language or "auto").casefold() == "auto":
        options = replace(options, language="english")
    sentences = _voiced(sentences or built_in(DEMO if has_demo else str(options.language)), flags)
    similar_to = similar_to or flags["ref_audio"]
    has_clips = bool(similar_to or any(sentence.clip for sentence in sentences))
    compares = has_clips and speaker_model.lower() != "none"

    def with_each(task: str, do: Callable[[Synthesizer, str, Advance], T]) -> list[T]:
        """One at a time, so that each has all of the machine."""
        results = []
        with progress_bars() as progress:
            for name, folder in zip(bundles, folders, strict=True):
                with load(folder, threads=threads, device=device, thinker=False) as tts:
                    results.append(do(tts, name, progress(f"{task} {name}")))
        return results

    with_each("Checking", functools.partial(check_sentences, sentences, options))
    voices = SpeakerModel(speaker_model, device=judge_device) if compares else None
    words = Recognizer(recognizer, device=judge_device)
    evaluator = Evaluator(sentences, options, seeds, words, voices, similar_to)
    evaluations = with_each("Evaluating", evaluator.evaluate)
    report = Report(evaluations, seeds, recognizer, speaker_model if compares else None, max_wer)
    print_report(as_json, report.fields(), report.rows(), ["", *report.notes])
    if page:
        with atomic_file(page) as written:
            written.write(report.page().encode(errors="replace"))
    if report.failure:
        raise TalkportError(report.failure)


def _voiced(sentences: list[Sentence], flags: dict[str, Any]) -> list[Sentence]:
    """A voice that the command names takes the place of a list's clips."""
    if flags["speaker"] or flags["voice"] or flags["ref_audio"]:
        return [replace(sentence, clip=None, clip_text=None) for sentence in sentences]
    return sentences
