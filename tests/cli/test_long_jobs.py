"""`tts-run` with the demo voice: killed jobs, batches, and text still coming down a pipe."""

import json
import os
import shlex
import shutil
import subprocess
import time

import numpy as np
import pytest
import soundfile

import talkport
from talkport.cli.books.written import RECORD
from talkport.models import cache
from tests.reference.recording import make_clip
from tests.support import command_line, contents, error_line, full_disk, run

STORY = "".join(f"Call me, {i}. Thank you very much.\n\n" for i in range(30))


@pytest.fixture
def line(bundles):
    return lambda *arguments: command_line("tts-run", "-m", bundles("demo"), *arguments)


@pytest.fixture
def speak(bundles, tmp_path):
    return lambda *arguments, **options: run(
        "tts-run", "-m", bundles("demo"), *arguments, cwd=tmp_path, **options
    )


def kill_after(segments, line, folder):
    with subprocess.Popen(line, cwd=folder) as process:
        while not list(folder.glob(f".talkport-job-*/*/{segments - 1}-*.npz")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    return next(path for path in folder.glob(".talkport-job-*") if path.is_dir())


def test_a_killed_job_goes_on_to_the_same_audio(line, speak, tmp_path):
    # Hot, so that the audio depends on each segment's seed. The job picks and keeps its own.
    options = STORY, "--predictor-temperature", 50, "--sample-rate", 8000
    job = kill_after(15, line(*options, "-o", "killed.flac"), tmp_path)
    seed = json.loads((job / "project.json").read_text())["seed"]
    assert not (tmp_path / "killed.flac").exists()
    damaged = next(job.glob("*/12-*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:999])
    assert (
        b"after 12 finished segments"
        in speak(*options, "--speaker", "Demo", "-o", "killed.flac").stderr
    )
    speak(*options, "--seed", seed, "-o", "through.flac")
    files = contents(tmp_path)
    assert files.keys() == {"killed.flac", "through.flac"}
    assert files["killed.flac"] == files["through.flac"]


def test_another_text_does_not_take_up_a_killed_job(line, speak, tmp_path):
    kill_after(2, line(STORY, "-o", "a.wav"), tmp_path)
    assert speak("Hello.\n\nGood morning.", "-o", "a.wav").stderr == b""


@pytest.mark.parametrize("name", ["a.wav", "a.m4b"])
def test_a_newer_releases_job_is_left_as_it_is(speak, tmp_path, name):
    assert speak(STORY, "-o", name, preexec_fn=full_disk(900_000)).returncode == 1
    (record,) = tmp_path.glob(".talkport-*/project.json")
    shutil.rmtree(next(record.parent.glob("*/")))  # which may keep its speech in any way
    record.write_text('{"format_version": 3}')
    assert "Upgrade talkport" in error_line(speak(STORY, "-o", name))
    assert record.exists()


def test_a_full_disk_is_reported_for_an_encoded_format_too(speak, tmp_path):
    result = speak("Hello world.", "-o", "a.flac", preexec_fn=full_disk(5000))
    assert "a.flac: File too large" in error_line(result)
    assert contents(tmp_path) == {}


def test_a_pipe_is_spoken_before_it_ends(line, speak, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        line("-o", "-", "--save-codes", "live.npy"), cwd=tmp_path, **pipes
    ) as process:
        process.stdin.write(b"Hello wor")
        assert process.stdout.read(100).startswith(b"RIFF")
        process.communicate(b"ld, it works.\n")
    speak("Hello world, it works.", "-o", "a.wav", "--save-codes", "whole.npy")
    assert process.returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "live.npy"), np.load(tmp_path / "whole.npy"))


def test_what_was_made_of_a_pipe_is_kept_if_it_turns_bad(line, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(line("-o", "a.wav"), cwd=tmp_path, **pipes) as process:
        process.stdin.write(b"Hello world.\n\n")
        while not any(path.stat().st_size for path in tmp_path.glob(".*.partial")):
            assert process.poll() is None
            time.sleep(0.01)
        assert b"Kept the speech so far" in process.communicate(b"caf\xe9\n")[1]
    assert (process.returncode, (tmp_path / "a.wav").stat().st_size > 10_000) == (1, True)


@pytest.mark.parametrize("name", ["a.wav", "a.m4b"])
def test_the_next_run_removes_what_a_killed_one_had_written(line, speak, tmp_path, name):
    text = [STORY * 9] if name == "a.m4b" else []
    with subprocess.Popen(line(*text, "-o", name), cwd=tmp_path, stdin=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"Hello world.\n\n")
        while not list(tmp_path.glob(".*.partial")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    speak("Good morning.", "-o", name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_pipe_that_stalls_ends_with_status_3(line, tmp_path):
    arguments = line("-o", "a.wav", "--text-timeout", 0.2)
    with subprocess.Popen(arguments, cwd=tmp_path, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"Hello")
        assert process.wait(60) == 3
    assert (tmp_path / "a.wav").stat().st_size > 10_000


def test_a_bad_row_fails_alone_and_a_rerun_does_only_that(speak, tmp_path):
    rows = [
        "text;voice;output;notes",
        "Hello.;Demo;;x",
        "Zebra.;;;",
        "Yes.;bob;;",
        "Yes.;;../up;",
        "Ten.;;t.mp3;",
        "One.;;T.MP3;",
    ]
    (tmp_path / "rows.csv").write_bytes("\r\n".join(rows).encode("utf-16"))
    result = speak("--batch", "rows.csv", "-o", "out")
    messages = result.stderr.decode().splitlines()
    expected = (
        "Ignoring notes",
        "line 3: This demo",
        "line 4: Its voice",
        "line 5: Its output",
        "line 7: Line 6",
        "4 failed",
    )
    assert [part in message for part, message in zip(expected, messages, strict=True)] == [True] * 6
    assert result.returncode == 1
    first = (tmp_path / "out" / "0001.wav").stat().st_mtime_ns
    (tmp_path / "rows.csv").write_text("\n".join([*rows[:2], "Zero.;;;"]))
    assert speak("--batch", "rows.csv", "-o", "out").returncode == 0
    assert contents(tmp_path / "out").keys() == {"0001.wav", "0002.wav", "t.mp3", RECORD}
    assert (tmp_path / "out" / "0001.wav").stat().st_mtime_ns == first


def test_a_rerun_leaves_an_edited_output_alone_and_speaks_a_deleted_one_anew(speak, tmp_path):
    (tmp_path / "rows.csv").write_text("text\nHello world.\nHello world.\nZebra.\n")
    arguments = "--batch", "rows.csv", "-o", "out", "--predictor-temperature", 50
    speak(*arguments)
    first, second = (tmp_path / "out" / f"000{row}.wav" for row in (1, 2))
    takes = {first.read_bytes(), second.read_bytes()}
    first.unlink(), second.write_bytes(b"edited")
    speak(*arguments)
    assert (len({*takes, first.read_bytes()}), second.read_bytes()) == (3, b"edited")


def test_a_rerun_at_another_rate_does_finished_rows_again(speak, tmp_path):
    (tmp_path / "rows.csv").write_text("text\nHello.\nZebra.\n")  # the bad row keeps the marks
    for rate in 8000, 16000:
        assert speak("--batch", "rows.csv", "-o", "out", "--sample-rate", rate).returncode == 1
        assert soundfile.info(tmp_path / "out" / "0001.wav").samplerate == rate


def test_each_row_has_its_own_voice_and_seed(bundles, tmp_path):
    (tmp_path / "job").mkdir()
    with talkport.load(bundles("qwen3-tts-base")) as tts:
        (voice := tts.clone(make_clip(9000, 24000))).save(tmp_path / "job" / "me.voice")
        tts.speak("Hi", voice=voice, sampling=talkport.Sampling(seed=7), max_frames=2).save(
            tmp_path / "a.wav"
        )
    (tmp_path / "job" / "rows.jsonl").write_text('{"text": "Hi", "voice": "me.voice", "seed": 7}')
    options = "--batch", "job/rows.jsonl", "--seed", 1, "--max-frames", 2, "-o", "."
    run("tts-run", "-m", bundles("qwen3-tts-base"), *options, cwd=tmp_path)
    assert (tmp_path / "0001.wav").read_bytes() == (tmp_path / "a.wav").read_bytes()


def test_demo_is_the_shipped_voice_even_beside_a_folder_of_that_name(
    bundles, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    assert cache.find_bundle("demo", None) == cache.DEMO_BUNDLE
    assert b"Demo voice" in run("talkport", "info", bundles("demo")).stdout


def test_a_finished_batch_leaves_anothers_marks_alone(speak, tmp_path):
    (tmp_path / "a.csv").write_text("text,output\nHello.,a\nUnknown.,b")
    (tmp_path / "b.csv").write_text("text,output\nYes.,c")
    assert speak("--batch", "a.csv", "-o", "out").returncode == 1
    first = (tmp_path / "out" / "a.wav").stat().st_mtime_ns
    assert speak("--batch", "b.csv", "-o", "out").returncode == 0
    assert speak("--batch", "a.csv", "-o", "out").returncode == 1
    assert (tmp_path / "out" / "a.wav").stat().st_mtime_ns == first


@pytest.mark.parametrize(
    "arguments",
    [
        "Hello --ref-audio me.wav -o me.wav",
        "--batch a.csv -o .",
        "--batch a.csv -o linked",
        "--batch failing.csv -o .",
        "-f a.md --pronounce '01 Hello.wav' -o {chapter}.wav",
        "-o a.wav --subtitles text.srt",
        "Hello -m bundle -o a.wav --save-codes bundle/text_table.npy",
    ],
)
def test_no_output_replaces_an_input(bundles, line, tmp_path, arguments):
    soundfile.write(tmp_path / "me.wav", *make_clip(12000, 24000))
    files = {
        "a.csv": "text,ref_audio,output\nHello.,,me\nYes.,me.wav,other",
        "failing.csv": "text,ref_audio,output,seed\nHello.,me.wav,one,x\nYes.,,me,1",
        "a.md": "# Hello\n\nYes.",
        "01 Hello.wav": "hi = hello",
        "text.srt": "Hello.",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "me.wav").symlink_to(tmp_path / "me.wav")
    shutil.copytree(bundles("demo"), tmp_path / "bundle")
    before = contents(tmp_path)
    with (tmp_path / "text.srt").open() as text:
        options = {"cwd": tmp_path, "stdin": text, "capture_output": True}
        result = subprocess.run(line(*shlex.split(arguments)), check=False, **options)
    assert b"would replace the input" in result.stderr
    assert before.items() <= contents(tmp_path).items()


def test_a_finished_batch_leaves_anothers_takes_alone(speak, tmp_path):
    (tmp_path / "a.csv").write_text("text,output\nHello.,a\nUnknown.,b")
    (tmp_path / "b.csv").write_text("text,output\nYes.,c")
    assert speak("--batch", "a.csv", "-o", "out", "--loudness", -19).returncode == 1
    assert speak("--batch", "b.csv", "-o", "out", "--loudness", -19).returncode == 0
    assert list(tmp_path.glob("out/.talkport-book-*/*/*.npz"))


def test_a_batch_does_not_replace_anothers_numbered_files(speak, tmp_path):
    (tmp_path / "a.csv").write_text("text\nHello.")
    (tmp_path / "b.csv").write_text("text,output\nYes.,\nOne.,named")
    assert speak("--batch", "a.csv", "-o", "out").returncode == 0
    before = contents((tmp_path / "out").rename(tmp_path / "moved"))
    assert "0001.wav was made from another" in error_line(speak("--batch", "b.csv", "-o", "moved"))
    assert contents(tmp_path / "moved") == before
    assert speak("--batch", "a.csv", "-o", "moved").returncode == 0
    (tmp_path / "moved" / "0001.wav").unlink()
    assert speak("--batch", "b.csv", "-o", "moved").returncode == 0


def test_a_seed_that_may_have_a_thousands_mark_is_refused(speak, tmp_path):
    (tmp_path / "a.csv").write_text("text;seed\nHello.;1.000\nHello.;1.0")
    assert b"line 2: Its seed 1.000 may be" in speak("--batch", "a.csv", "-o", "out").stderr
    assert (tmp_path / "out" / "0002.wav").exists()
