"""`tts-run` makes and repairs a book, in the demo voice."""

import itertools
import json
import re
import subprocess
import time

import av
import numpy as np
import pytest
import scipy.signal
import soundfile

from talkport.cli.books import loudness, tagged
from talkport.runtime.results import Segment
from tests.support import command_line, contents, error_line, full_disk, run
from tests.support.books import COVER, PAGES, SENTENCES, decoded, read_cues, write_epub

HOT = "--predictor-temperature", 5  # so that the audio depends on each segment's seed


@pytest.fixture
def make(tmp_path):
    def call(*arguments, model="demo", status=0):
        result = run("tts-run", "-m", model, *arguments, cwd=tmp_path)
        assert result.returncode == status, result.stderr
        return result

    write_epub(tmp_path / "book.epub")
    return call


@pytest.fixture
def sentences(make, tmp_path):
    """Each sentence's samples, by its text, in a book that is made in a kept project."""

    def call(text, *arguments, **options):
        (tmp_path / "book.md").write_text(text)
        files = "-f", "book.md", "-o", "a.wav", "--subtitles", "a.srt", "--project", "kept"
        said = make(*files, *arguments, **options).stderr.decode()
        audio, rate = soundfile.read(tmp_path / "a.wav", dtype="int16")
        cues = read_cues(tmp_path / "a.srt")
        return {t: audio[int(a * rate) : int(b * rate)] for a, b, t in cues}, audio, said

    return call


def holds(audio, sentence):
    """A cue's times are rounded, so it may have a millisecond of its neighbours."""
    inner = sentence[len(sentence) // 50 : len(sentence) - len(sentence) // 50]
    assert inner.any()
    return inner.tobytes() in audio.tobytes()


def test_an_epub_becomes_an_m4b_whose_times_match_its_audio(make, tmp_path):
    make("-f", "book.epub", "-o", "book.m4b", "--subtitles", "book.srt", "--seed", 1)
    assert contents(tmp_path).keys() == {"book.epub", "book.m4b", "book.srt"}
    cues, (audio, rate) = read_cues(tmp_path / "book.srt"), decoded(tmp_path / "book.m4b")
    assert [text for *_, text in cues] == SENTENCES
    sounds = np.flatnonzero(np.abs(audio) > 0.003) / rate
    for start, end, _ in cues:
        near = sounds[(sounds > start - 0.2) & (sounds < end + 0.2)]
        assert (near[0], near[-1]) == pytest.approx((start, end), abs=0.1)
    assert all(any(a - 0.1 < second < b + 0.1 for a, b, _ in cues) for second in sounds[::100])
    pauses = [after[0] - before[1] for before, after in itertools.pairwise(cues)]
    assert np.greater(pauses, np.array([1, 0.35, 2, 1, 0.7, 2, 1, 0.35]) - 0.01).all()
    with av.open(tmp_path / "book.m4b") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("A Tést", "Anonymous")
        assert bytes(next(file.demux(video=0))) == COVER
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == list(PAGES)
        starts = [float(chapter["start"] * chapter["time_base"]) for chapter in file.chapters()]
    assert starts == pytest.approx([0, cues[3][0] - 0.5, cues[6][0] - 0.5], abs=0.1)


@pytest.mark.parametrize("suffix", ["mp3", "opus", "flac"])
def test_each_chapter_can_have_files_of_its_own(make, tmp_path, suffix):
    options = ["--bitrate", 32, "--author", "Nobody"] * (suffix != "flac")
    make("-f", "book.epub", "-o", f"{{chapter}}.{suffix}", "--subtitles", "{chapter}.vtt", *options)
    for number, title in enumerate(PAGES, 1):
        name = tmp_path / f"0{number} {title}.{suffix}"
        cues, (audio, rate) = read_cues(name.with_suffix(".vtt")), decoded(name)
        assert name.with_suffix(".vtt").read_text().startswith("WEBVTT\n\n")
        assert [text for *_, text in cues] == SENTENCES[3 * number - 3 : 3 * number]
        assert np.argmax(np.abs(audio) > np.abs(audio).max() / 50) / rate == pytest.approx(
            cues[0][0], abs=0.1
        )
        if options:
            with av.open(name) as file:
                tags = file.metadata | file.streams.audio[0].metadata
                bits = 8 * sum(packet.size for packet in file.demux(audio=0))
            assert (tags["title"], tags["artist"]) == (title, "Nobody")
            assert 16_000 < bits / (len(audio) / rate) < 36_000  # Opus spends none on silence


TEXT = "# Test one\n\nHello world. Please call me today. We can speak now.\n\nThank you."


def test_only_edited_and_new_sentences_are_spoken_again(sentences):
    before, *_ = sentences(TEXT, *HOT)
    after, audio, said = sentences("Good morning.\n\n" + TEXT.replace("today", "now"), *HOT)
    assert "Spoke 2 of 6" in said
    assert [text for text in before if not holds(audio, before[text])] == ["Please call me today."]
    assert {"Good morning.", "Please call me now."} < after.keys()


@pytest.mark.parametrize("name", ["call ME", "3"])
def test_a_retake_changes_one_sentence_and_stays(sentences, name):
    before, *_ = sentences(TEXT, *HOT)
    _, audio, said = sentences(TEXT, *HOT, "--retake", name)
    assert "Retaking: Please call me today." in said
    assert [text for text in before if not holds(audio, before[text])] == ["Please call me today."]
    _, again, said = sentences(TEXT, *HOT)
    assert "Spoke 0 of 5" in said
    np.testing.assert_array_equal(again, audio)


def test_an_invented_voice_outlives_the_sentences_that_it_came_from(make, bundles, tmp_path):
    def takes(text, project):
        arguments = "-o", "a.wav", "--project", project, "--seed", 1, "--top-k", 0
        result = run("tts-run", text, "-m", bundles("qwen3-tts-base"), *arguments, cwd=tmp_path)
        assert result.returncode in (0, 3), result.stderr
        stored = map(np.load, (tmp_path / project).glob("*/*.npz"))
        return {take["text"].item(): take["codes"].tolist() for take in stored}

    for project, title in ("a", "One."), ("b", "One."), ("c", "Other."):
        takes(f"{title}\n\nTwo.", project)
    # The new sentence opens each book, so only the kept voice can tell them apart.
    a, b, c = (takes("New.\n\nTwo.", project)["New."] for project in "abc")
    assert a == b != c


def test_batch_rows_are_kept_and_retaken_too(make, tmp_path):
    def rows(lines, *arguments):
        (tmp_path / "rows.csv").write_text(f"text,output\n{lines}")
        make("--batch", "rows.csv", "-o", "out", "--project", "kept", *HOT, *arguments)
        return contents(tmp_path / "out"), len(list(tmp_path.glob("kept/*/*.npz")))

    first, _ = rows("Hello.,a\nThank you.,b")
    edited, takes = rows("Yes.,c\nHello.,a\nThank you very much.,b")
    assert (takes, edited["a.wav"] == first["a.wav"] != edited["b.wav"]) == (4, True)
    retaken, _ = rows("Yes.,c\nHello.,a\nThank you very much.,b", "--retake", "hello")
    assert [name for name in edited if retaken[name] != edited[name]] == ["a.wav"]


def test_a_bad_row_costs_the_others_nothing(make, tmp_path):
    (tmp_path / "rows.csv").write_text("text\nHello.\nUnknown.")

    def first_row(*arguments):
        make("--batch", "rows.csv", "-o", "out", "--pauses", *HOT, *arguments, status=1)
        return (tmp_path / "out" / "0001.wav").read_bytes()

    assert len({first_row(), first_row()}) == 1
    assert first_row("--project", "p") != first_row("--project", "p", "--retake", "hello")


def test_a_killed_book_goes_on_to_the_same_audio(make, tmp_path):
    story = " ".join(f"Call me, {i}." for i in range(40))
    line = command_line("tts-run", story, "-m", "demo", *HOT, "-o", "killed.m4b")
    with subprocess.Popen(line, cwd=tmp_path) as process:
        while len(list(tmp_path.glob(".talkport-book-*/*/*.npz"))) < 3:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    seed = json.loads(next(tmp_path.glob(".talkport-book-*/project.json")).read_text())["seed"]
    assert b"The others were kept" in make(story, *HOT, "-o", "killed.m4b").stderr
    make(story, *HOT, "--seed", seed, "-o", "through.m4b")
    files = contents(tmp_path)
    assert files.keys() == {"book.epub", "killed.m4b", "through.m4b"}
    assert files["killed.m4b"] == files["through.m4b"]


def test_pauses_and_pronunciations_apply_only_on_request(make, tmp_path):
    (tmp_path / "say.txt").write_text("talkport = speech test\n")
    text = "[pause 1s] Hello [Pause 2500ms] talkport. [pause 3]"
    options = "-o", "a.wav", "--subtitles", "a.srt", "--pronounce", "say.txt", "--speed", 2
    assert "cannot say 'pause'" in error_line(make(text, *options, status=1))
    make(text, *options, "--pauses")
    first, second = read_cues(tmp_path / "a.srt")
    assert (first[2], second[2]) == ("Hello", "talkport.")
    assert (first[0], second[0] - first[1]) == pytest.approx((1, 2.5), abs=0.01)
    assert 3 <= soundfile.info(tmp_path / "a.wav").duration - second[1] < 3.5


def test_a_dry_run_shows_what_would_be_said_and_needs_no_model(make, sentences, tmp_path):
    text = "# Test one\n\nHello ~~small~~ talkport.[^1]\n\n"
    text += "# Test two\n\nYes. It works.\n\n[^1]: Thank you."
    (tmp_path / "say.txt").write_text("talkport = world\n")
    _, audio, said = sentences(text, "--pronounce", "say.txt")
    assert "left out: notes (8), deleted (5)" in said
    before, arguments = contents(tmp_path), ("-f", "book.md", "--pronounce", "say.txt")
    shown = make(*arguments, "--dry-run", "-o", "b.m4b", model="no/model").stdout.decode()
    assert contents(tmp_path) == before
    assert re.findall(r"(?m)^ +0:00:\d\d  (.*)", shown) == ["1. Test one", "2. Test two"]
    lines = re.findall(r"(?m)^ +\d+  (.*)", shown)
    assert lines == ["Test one", "Hello world.", "Test two", "Yes.", "It works."]
    assert set(lines) == {np.load(take)["text"].item() for take in tmp_path.glob("kept/*/*.npz")}
    assert "Left out: notes\n  Thank you.\n" in shown
    assert "Left out: deleted\n  small\n" in shown
    seconds = int(re.search(r"Length: about 0:00:(\d\d)", shown)[1])
    assert seconds == pytest.approx(len(audio) / 24000, rel=0.3)


def test_a_batch_shows_what_it_leaves_out_and_can_keep_it(make, tmp_path):
    (tmp_path / "a.csv").write_text("text\n<think>Yes.</think>Hello.\n\nThank ~~you~~ me.\n")
    shown = make("--batch", "a.csv", "--dry-run", model="no/model").stdout.decode()
    assert " ".join(shown.split()).endswith(
        "1. Line 2 1 Hello. 2. Line 4 2 Thank me. Left out: reasoning Yes. Left out: deleted you"
    )
    said = make("--batch", "a.csv", "--keep", "deleted", "-o", "a.wav", "--subtitles", "a.srt")
    assert b"left out: reasoning (3)." in said.stderr
    assert [text for *_, text in read_cues(tmp_path / "a.srt")] == ["Hello.", "Thank you me."]


def test_chosen_chapters_keep_their_numbers_and_need_not_make_a_book(make, tmp_path):
    make(
        "-f", "book.epub", "--chapters", "2-", "-o", "{Chapter}.wav", "--subtitles", "{chapter}.srt"
    )
    assert sorted(path.stem for path in tmp_path.glob("*.wav")) == ["02 Test two", "03 Test three"]
    assert [text for *_, text in read_cues(tmp_path / "02 Test two.srt")] == SENTENCES[3:6]
    chosen = make("-f", "book.epub", "--chapters", 2, "-o", "-", "--seed", 1).stdout
    assert chosen == make("\n\n".join(SENTENCES[3:6]), "-o", "-", "--seed", 1).stdout


def test_a_books_files_are_replaced_as_a_set_and_no_others_are(make, tmp_path):
    def files(titles, *arguments, name="a.md", **options):
        (tmp_path / name).write_text("".join(f"# {title}\n\nYes.\n\n" for title in titles.split()))
        said = make("-f", name, "-o", "{chapter}.wav", *arguments, **options).stderr.decode()
        return sorted(path.stem for path in tmp_path.glob("*.wav")), said

    files("One Two Three")
    (tmp_path / "03 Three.wav").write_bytes(b"edited")
    assert "would be replaced" in files("One Six", name="b.md", status=1)[1]
    files("Five Six", name="b.md")
    assert {"01 One", "01 Zero"} < set(files("Zero One Two", "--chapters", 1)[0])
    names, said = files("Zero One Two")
    assert names == ["01 Five", "01 Zero", "02 One", "02 Six", "03 Three", "03 Two"]
    assert "03 Three.wav is no longer a chapter" in said


def test_a_failed_retake_is_not_counted_again(make, tmp_path):
    (tmp_path / "full.mp3").symlink_to("/dev/full")
    arguments = "Hello.", "--project", "p", "--retake", 1, "-o"
    failed = make(*arguments, "full.mp3", status=1).stderr.decode().splitlines()
    assert failed == ["Retaking: Hello.", "Error: full.mp3: No space left on device."]
    for count in 1, 2:
        make(*arguments, "a.mp3")
        assert json.loads((tmp_path / "p/project.json").read_text())["retakes"] == {"Hello.": count}


def test_a_book_for_a_device_keeps_its_progress_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TALKPORT_CACHE", str(tmp_path))
    arguments = "Hello. " * 30, "-m", "demo", "--title", "T", "-o"
    for output, named in ("/dev/null", f"{tmp_path}/.talkport-book-"), ("a.wav", "a.wav: File too"):
        result = run("tts-run", *arguments, output, cwd=tmp_path, preexec_fn=full_disk(300_000))
        assert error_line(result).startswith(f"Error: {named}")
    assert len(list(tmp_path.glob(".talkport-book-*/project.json"))) == 2


def write_chapters(path, starts):
    chapters = [Segment(f"Nº {i}", *times) for i, times in enumerate(itertools.pairwise(starts))]
    with tagged.tagged_file(path, 24000, None, None, tagged.Tags({}, chapters, COVER)) as write:
        write(np.zeros(round(starts[-1] * 24000), np.float32))
    with av.open(path) as file:
        assert bytes(next(file.demux(video=0))) == COVER
        assert [c["metadata"]["title"] for c in file.chapters()] == [c.text for c in chapters]
        return [float(chapter["start"] * chapter["time_base"]) for chapter in file.chapters()]


@pytest.mark.parametrize("suffix", ["opus", "mp3", "m4b"])
def test_chapters_start_at_their_times_in_each_format(tmp_path, suffix):
    starts = [0, 1.513, *np.arange(298) / 100 + 2, 5]
    assert write_chapters(tmp_path / f"a.{suffix}", starts) == pytest.approx(starts[:-1], abs=1e-3)


def test_an_mp3s_tables_of_contents_list_over_255_chapters(tmp_path):
    """By ID3v2's chapter addendum: an id, flags, a count of one byte, and so many ids."""
    write_chapters(tmp_path / "a.mp3", np.arange(301) / 100)
    data, tables = (tmp_path / "a.mp3").read_bytes(), {}
    for frame in re.finditer(rb"(?s)CTOC.{6}(\w+)\0(.)(.)", data):
        ids = data[frame.end() :].split(b"\0", ord(frame[3]))[:-1]
        tables[b"" if ord(frame[2]) & 2 else frame[1]] = ids
    listed = [chapter for part in tables[b""] for chapter in tables[part]]
    assert listed == re.findall(rb"(?s)CHAP.{6}(\w+)\0", data)
    assert len(listed) == 300


@pytest.mark.parametrize("rate", [24000, 44100])
def test_the_limiter_holds_the_peaks_between_samples(rate):
    """A tone at a quarter of the rate, sampled 45 degrees off its crests, peaks 3 dB over them."""
    tone = np.sin(np.pi * (np.arange(rate + 7) / 2 + 1 / 4)) * np.hanning(rate + 7)
    limited = np.concatenate(list(loudness.amplified(np.array_split(np.float32(tone), 3), rate, 0)))
    assert -3.3 < 20 * np.log10(np.abs(scipy.signal.resample(limited, 8 * len(tone))).max()) < -3
    assert np.corrcoef(tone, limited)[0, 1] > 0.95  # of the same length, and not moved


def test_the_meter_reads_the_standards_own_example():
    """By BS.1770, a full-scale sine of 997 Hz in one channel is -3.01 LUFS."""
    sine = np.sin(2 * np.pi * 997 * np.arange(5 * 48000) / 48000).astype(np.float32)
    assert loudness.measure(np.split(sine / 10, 5), 48000) == pytest.approx(-23.01, abs=0.1)


@pytest.mark.parametrize("target", [-30, -16])
def test_loudness_reaches_its_target_with_no_high_peak(sentences, target):
    _, plain, _ = sentences(TEXT)
    _, audio, _ = sentences(TEXT, "--loudness", target)
    scaled = (audio / 32768).astype(np.float32)
    assert loudness.measure([scaled], 24000) == pytest.approx(target, abs=0.5)
    assert np.abs(scipy.signal.resample(scaled, 8 * len(scaled))).max() < 10 ** (-3 / 20)
    assert np.corrcoef(plain, audio)[0, 1] > 0.9  # of the same length, and not moved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.wav --retake 1", "needs the --project"),
        ("-o a.wav --project p --retake test", "3 sentences have the words"),
        ("-o a.wav --project p --retake 10", "from 1 to 9"),
        ("-o a.wav --project p --retake fast", "No sentence has"),
        ("-o a.wav --project .", "is not a project"),
        ("-o a.wav --bitrate 64", "--bitrate is only for"),
        ("-o a.m4b --subtitles a.txt", ".srt or .vtt"),
        ("-o {chapter}.mp3 --subtitles a.srt", "both -o and --subtitles"),
        ("-o a.m4b --cover book.epub", "JPEG or PNG"),
        ("-o a.mp3 --title \udcff", "title is not valid Unicode"),
        ("-o a.m4b --raw", "no --raw"),
        ("-o - --loudness -19", "needs a file"),
        ("-o a.wav -f book.epub", "Give one of"),
        ("-o a.wav --loudness nan", "from -40 to -10"),
        ("-o a.{title}.mp3", "only {chapter} is filled in"),
        ("-o a.wav --chapters 2-4", "no chapter 4"),
        ("-o a.wav --project p --retake 1 --greedy", "--greedy does not use"),
    ],
)
def test_what_cannot_work_is_refused(make, tmp_path, arguments, message):
    result = run("tts-run", "-m", "demo", "-f", "book.epub", *arguments.split(), cwd=tmp_path)
    assert message in error_line(result)
    assert not list(tmp_path.glob("a.*")) + list(tmp_path.glob(".talkport*"))
