"""Faults planted in a device's operators, which the self-check and `verify` must find."""

import pytest
import torch

import talkport
from talkport import TalkportError, TalkportWarning
from talkport.engines.bundle import open_bundle
from talkport.engines.gpu.records import read_record
from talkport.exporter.verify import verify
from tests.engines.gpu.conftest import simulated
from tests.engines.gpu.torch_runner import graph
from tests.engines.gpu.torch_runner.operators import OPERATORS
from tests.support import FAMILIES, seeded

WIDE, SPIKED = "qwen3-tts-wide", "qwen3-tts-spiked"


def plant(monkeypatch, name, fault):
    """`fault(operator, ...)` runs in the operator's place."""
    operator = OPERATORS[name]
    monkeypatch.setitem(OPERATORS, name, lambda *a, **k: fault(operator, *a, **k))


def last_of_equals(arg_max, x, **attributes):
    return x.shape[-1] - 1 - arg_max(x.flip(-1), **attributes)


@simulated("torch")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sampler_that_takes_the_last_passing_code_is_caught(
    gpu, checkpoints, monkeypatch, family
):
    folder = gpu.bundle(family)
    plant(monkeypatch, "ArgMax", lambda op, x, **k: last_of_equals(op, (x > 0).float(), **k))
    with pytest.raises(TalkportError, match="talker samples the wrong codes at batch 1"):
        talkport.load(folder)
    *decoders, codec = verify(folder, checkpoint=str(checkpoints(family)), text="Hi.", frames=2)
    assert codec.passed
    for report in decoders:
        assert (report.passed, report.wrong_draws > 0, report.logit_error < 1e-3) == (
            False,
            True,
            True,
        )


@simulated("torch")
def test_a_sampler_that_ignores_top_p_is_caught(gpu, monkeypatch):
    folder = gpu.bundle()

    def no_nucleus(split, x, sizes, axis):
        parts = split(x, sizes, axis)
        return (*parts[:2], torch.ones_like(parts[2])) if x.shape[1:] == (3,) else parts

    plant(monkeypatch, "Split", no_nucleus)
    with pytest.raises(TalkportError, match="samples the wrong codes"):
        talkport.load(folder)


@simulated("torch")
def test_sampling_does_not_depend_on_which_of_equal_values_an_arg_max_takes(gpu, monkeypatch):
    with talkport.load(gpu.bundle()) as tts:
        first = tts.speak("Hello.", sampling=seeded(), max_frames=6).codes.tolist()
        plant(monkeypatch, "ArgMax", last_of_equals)
        assert tts.speak("Hello.", sampling=seeded(), max_frames=6).codes.tolist() == first


@simulated("torch")
def test_a_fault_in_the_last_tenth_of_the_context_is_caught(gpu, monkeypatch):
    folder = gpu.bundle()
    plant(monkeypatch, "RotaryEmbedding", lambda op, *x, **k: op(*x[:3], x[3].clamp(max=460), **k))
    with pytest.raises(TalkportError, match="talker's results at the end of the context"):
        talkport.load(folder)


@simulated("tensorrt", "cuda")
@pytest.mark.parametrize("factor", [0, torch.nan], ids=["wrong", "not-finite"])
def test_fused_attention_that_fails_is_written_out(gpu, copy_of, monkeypatch, factor):
    folder = gpu.build(copy_of(gpu.bundle(SPIKED, "bf16")))
    plant(monkeypatch, "Attention", lambda op, *x, **k: op(*x, **k) * factor)
    with pytest.warns(TalkportWarning, match="Trying the predictor without fused attention"):
        talkport.load(folder).close()
    if gpu.target == "tensorrt":  # which keeps the new engine
        assert read_record(open_bundle(folder), "predictor").fallback
        talkport.load(folder).close()


@simulated("tensorrt", "cuda")
def test_a_codec_that_tf32_makes_audibly_worse_runs_without_it(gpu, copy_of, monkeypatch):
    folder = gpu.build(copy_of(gpu.bundle(SPIKED, "bf16")))
    monkeypatch.setattr(graph, "round_to_tf32", lambda x: x.bfloat16().float() * 1.002)
    with pytest.warns(TalkportWarning, match="an SNR of .* Trying the codec without TF32"):
        talkport.load(folder).close()


@simulated("tensorrt", "cuda")
def test_a_stage_that_fails_in_both_forms_is_refused(gpu, copy_of, monkeypatch):
    folder = gpu.build(copy_of(gpu.bundle(SPIKED, "bf16")))
    plant(monkeypatch, "Attention", lambda op, *x, **k: op(*x, **k) * 0)
    plant(monkeypatch, "Softmax", lambda op, x, **k: op(x, **k) * 0)
    with (
        pytest.warns(TalkportWarning),
        pytest.raises(TalkportError, match="GPU: the predictor"),
    ):
        talkport.load(folder)
