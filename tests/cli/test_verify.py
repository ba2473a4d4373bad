"""`talkport verify` passes a good bundle, and finds the stage that is wrong in a bad one."""

import json

import pytest

from talkport import InputError
from talkport.exporter.verify import verify
from tests.support import corrupt_weight, edit_tensors, run

WIDE = "qwen3-tts-wide"


def failed_stages(folder, checkpoint):
    reports = verify(folder, checkpoint=str(checkpoint), text="Hello there.", frames=8)
    return [report.stage for report in reports if not report.passed]


@pytest.mark.parametrize(
    ("precision", "form"),
    [("fp32", "frame"), ("int8", "step"), ("int6", "frame"), ("int4", "frame")],
)
def test_a_good_bundle_passes(bundles, checkpoints, precision, form):
    assert failed_stages(bundles(WIDE, precision, predictor=form), checkpoints(WIDE)) == []


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("stage", ["talker", "predictor", "codec"])
def test_a_corrupted_weight_fails_its_stage(bundles, checkpoints, copy_of, stage, precision):
    folder = copy_of(bundles(WIDE, precision))
    corrupt_weight(folder, stage, "layers.1.side.mlp.down", 0.05)
    assert failed_stages(folder, checkpoints(WIDE))[0] == stage


def test_the_text_table_is_checked_too(bundles, checkpoints, copy_of):
    other = copy_of(checkpoints("qwen3-tts-design"))
    edit_tensors(other, lambda t: t["talker.text_projection.linear_fc1.bias"].add_(0.1))
    assert "talker" in failed_stages(bundles("qwen3-tts-design"), other)


def test_the_checkpoint_must_be_named_and_be_the_right_one(bundle, checkpoints):
    with pytest.raises(InputError, match=f"folder named {WIDE}.*--checkpoint"):
        verify(bundle, text="Hi", frames=2)
    with pytest.raises(InputError, match="shapes differ"):
        failed_stages(bundle, checkpoints("qwen3-tts-small"))


def test_the_command_prints_a_table_and_exits_by_the_result(bundle, checkpoints, copy_of):
    good = run("talkport", "verify", bundle, "--checkpoint", checkpoints(WIDE), "--json")
    assert (good.returncode, json.loads(good.stdout)["passed"]) == (0, True)
    corrupt_weight(folder := copy_of(bundle), "predictor", "heads", 0.05)
    bad = run("talkport", "verify", folder, "--checkpoint", checkpoints(WIDE))
    rows = [line.split() for line in bad.stdout.decode().splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [
        ("talker", "pass"),
        ("predictor", "FAIL"),
        ("codec", "pass"),
    ]
    assert bad.returncode == 1
    assert b"differs from its checkpoint in the predictor" in bad.stderr
