"""`talkport chat`, and the other commands on bundles with a thinker."""

import json
import os

import pytest
import soundfile

from talkport.exporter.verify import verify
from tests.reference.chats import CONTEXT
from tests.serving.http_server import assert_same_audio
from tests.support import corrupt_weight, error_line, run
from tests.support.chatting import WHOLE, turns_of


@pytest.fixture(scope="module")
def whole(bundles):
    return bundles("omni-chat", **WHOLE)


def test_the_text_is_printed_and_the_speech_is_saved(whole, tmp_path):
    messages, _, case = next(turns_of("three-turns"))
    (picture := tmp_path / "a.png").write_bytes(messages[0]["content"][0]["image"])
    options = "--image", picture, "--greedy", "-o", tmp_path / "reply.wav"
    result = run("talkport", "chat", whole, "-", *options, input=b"Hello")
    assert result.stdout.decode() == json.loads(case["text"].item()) + "\n"
    assert_same_audio(soundfile.read(tmp_path / "reply.wav")[0], case["audio"])
    # These random weights stop speaking before the text's end.
    assert (result.returncode, b"The speech was cut" in result.stderr) == (3, True)


def test_a_pipe_that_lacks_a_character_gets_the_rest(whole, tmp_path):
    messages, _, case = next(turns_of("video"))
    (video := tmp_path / "a.mkv").write_bytes(messages[0]["content"][0]["video"])
    options = "What happens?", "--video", video, "--max-tokens=12"
    result = run(
        "talkport", "chat", whole, *options, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    expected = f"{json.loads(case['text'].item())}\n".encode("cp1252", "replace")
    assert (result.returncode, result.stdout, result.stderr) == (0, expected, b"")


def test_mistakes_are_named_before_any_model_is_sought(tmp_path):
    (clip := tmp_path / "me.wav").write_bytes(b"mine")
    for arguments, message in [
        ([], "message is empty"),
        (["Hi", "--image", tmp_path / "none.png"], "none.png: No such file"),
        (["--audio", clip, "-o", clip], "would replace the input"),
    ]:
        assert message in error_line(run("talkport", "chat", "no/model", *arguments))
    assert clip.read_bytes() == b"mine"


def test_commands_that_speak_refuse_a_bundle_that_only_writes(bundles, tmp_path):
    folder = bundles("omni-text", context=CONTEXT)
    result = run("tts-run", "Hi.", "-m", folder, "-o", tmp_path / "a.wav")
    assert "only writes text. Use `talkport chat`" in error_line(result)


def test_info_and_bench_cover_the_thinker(whole, bundles):
    info = json.loads(run("talkport", "info", whole, "--json").stdout)
    unlisted = "manifest.json", "README.md"
    on_disk = sum(p.stat().st_size for p in whole.rglob("*.*") if p.name not in unlisted)
    assert (info["size_bytes"], info["thinker"]["limits"]["context"]) == (on_disk, CONTEXT)
    assert b"4 layers in 2 graphs" in run("talkport", "info", whole).stdout
    for folder, speaks in (whole, True), (bundles("omni-text", context=CONTEXT), False):
        report = json.loads(
            run("talkport", "bench", folder, "--frames=3", "--runs=1", "--json").stdout
        )
        assert ("rtf" in report, len(report["thinker"])) == (speaks, 4)
        assert min(report["thinker"].values()) > 0


@pytest.mark.parametrize("precision", ["fp32", "int8", "int4"])
def test_verify_passes_each_stage(bundles, checkpoints, precision):
    folder = bundles("omni-text", precision, context=CONTEXT)
    reports = verify(folder, checkpoint=str(checkpoints("omni-text")), text=None, frames=4)
    assert {r.stage: r.passed for r in reports} == dict.fromkeys(
        ("audio", "vision", "thinker"), True
    )


@pytest.mark.parametrize(
    ("graph", "weight", "failed"),
    [("audio", "head.down", "audio thinker"), ("thinker_003", "head", "thinker")],
)
def test_verify_names_the_stage_that_is_wrong(whole, checkpoints, copy_of, graph, weight, failed):
    corrupt_weight((folder := copy_of(whole)) / "thinker", graph, weight, times=1.1)
    reports = verify(folder, checkpoint=str(checkpoints("omni-chat")), text="Hi.", frames=4)
    assert [r.stage for r in reports if not r.passed] == failed.split()
    assert len(reports) == 6
