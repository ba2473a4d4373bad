"""`talkport export`, `info` and `bench`."""

import json

import pytest

from tests.cli.hub import listed_files
from tests.support import contents, error_line, full_disk, run


def test_export_replaces_a_bundle_with_the_options_given(checkpoints, bundle, copy_of):
    folder = copy_of(bundle)
    options = "--precision", "int4", "--predictor", "step", "--max-batch", 2, "--context", 64
    result = run("talkport", "export", checkpoints("qwen3-tts-design"), "-o", folder, *options)
    assert (result.returncode, result.stdout) == (0, b"")
    assert result.stderr.decode().startswith(f"Wrote {folder} (")
    assert result.stderr.endswith(b"Weight licence: Apache-2.0.\n")
    info = json.loads(run("talkport", "info", folder, "--json").stdout)
    assert (info["precision"], info["predictor_form"]) == ("int4", "step")
    assert (info["limits"]["max_batch"], info["limits"]["context"]) == (2, 64)
    files = listed_files(folder)
    assert info["size_bytes"] == sum(map(len, files.values())) - len(files["manifest.json"])


def test_a_full_disk_leaves_the_old_bundle(checkpoints, bundle, copy_of, tmp_path):
    folder = copy_of(bundle)
    before = contents(tmp_path)
    arguments = "export", checkpoints("qwen3-tts-wide"), "-o", folder
    line = error_line(run("talkport", *arguments, preexec_fn=full_disk(100_000)))
    assert f"Cannot write the bundle {folder}: File too large" in line
    assert contents(tmp_path) == before


def test_info_describes_the_model(bundle):
    text = run("talkport", "info", bundle).stdout.decode()
    for part in "eric, ryan (default), vivian", "Apache-2.0", "cpu, fp32", "512 tokens":
        assert part in text


def test_bench_accounts_for_all_of_the_time(bundle):
    arguments = "bench", bundle, "--frames", 5, "--runs", 1
    report = json.loads(run("talkport", *arguments, "--json").stdout)
    assert list(report["stage_ms_per_frame"]) == ["talker", "predictor", "codec"]
    parts = [*report["stage_ms_per_frame"].values(), report["host_ms_per_frame"]]
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(report["rtf"] * 80)
    assert report["first_audio_ms"] < sum(parts) * report["frames"]
    assert report["first_audio_ms"] <= report["gapless_start_ms"] < sum(parts) * report["frames"]
    text = run("talkport", *arguments).stdout
    assert b"Peak memory" in text
    assert b"Gapless start" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere"], "nowhere is not a bundle"),
        (["export", "./nowhere", "-o", "bundle"], "neither a folder nor a hub name"),
        (["export", "model"], "Missing option"),
        (["export", "model", "-o", "bundle", "--precision", "int2"], "'int8', 'int6', 'int4'"),
    ],
)
def test_mistakes_get_one_line(arguments, message, tmp_path):
    assert message in error_line(run("talkport", *arguments, cwd=tmp_path))
    assert not list(tmp_path.iterdir())
