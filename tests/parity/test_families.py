"""What must hold for every family alike."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

import talkport
from talkport import Sampling
from talkport.engines.bundle import open_bundle
from talkport.engines.targets import open_engine
from talkport.exporter.families import read_model
from talkport.exporter.stages.codec import Codec
from talkport.exporter.verify import verify
from tests.reference.recording import CODEC_CASE, RECORDED, load_recording
from tests.support import EXACT_EXPERTS, FAMILIES, cosine, seeded, snr
from tests.support.rig import Rig

pytestmark = pytest.mark.parametrize("family", FAMILIES)


def cases(family):
    return list(load_recording(RECORDED / f"{family}.npz")[0].values())


@pytest.mark.parametrize("frames", [1, 9, 11, 12, 40])
def test_streamed_audio_equals_one_pass_over_all_the_codes(family, bundles, checkpoints, frames):
    with talkport.load(bundles(family)) as tts:
        options = {"sampling": Sampling(seed=frames), "max_frames": frames}
        chunks, whole = list(tts.stream("Hello.", **options)), tts.speak("Hello.", **options)
    np.testing.assert_array_equal(np.concatenate([chunk.codes for chunk in chunks]), whole.codes)
    codec = Codec(read_model(str(checkpoints(family)), None)[1].codec, frames)
    one_pass = codec.read_all(torch.from_numpy(whole.codes)).numpy()
    assert snr(one_pass, np.concatenate([chunk.audio for chunk in chunks])) > 90
    assert all(len(chunk.audio) for chunk in chunks)


def test_batched_audio_equals_that_decoded_alone(family, bundles):
    rig = Rig(bundles(family))
    codes = load_recording(RECORDED / f"{family}.npz")[1][CODEC_CASE]["codes"]
    done, audio = [0, 0, 0], [[], [], []]
    for row in range(3):
        rig.codec.reset(row)
    for sizes in [{0: 1, 1: 7, 2: 3}, {0: 8, 2: 5}, {1: 2}] * 3:
        chunks = {row: codes[done[row] :][:size] for row, size in sizes.items()}
        for row, samples in rig.codec.start(chunks).audio().items():
            audio[row].append(samples)
            done[row] += sizes[row]
    for row in range(3):
        audio[row].append(rig.codec.start({row: codes[:0]}, [row]).audio()[row])
    for row, frames in enumerate(done):
        assert snr(rig.decode(codes[:frames], 32), np.concatenate(audio[row])) > 90


def test_int8_logits_under_forced_codes_are_near_fp32(family, bundles):
    rigs = Rig(bundles(family)), Rig(bundles(family, "int8"))
    logits = [[rig.forced_logits(c.steps, **c.options) for c in cases(family)] for rig in rigs]
    for stage, graph in enumerate(rigs[0].manifest.frame_graphs):
        exact, rounded = (np.concatenate([case[stage] for case in side]) for side in logits)
        print(f"{family} {graph}: {cosine(exact, rounded).mean():.5f}")
        assert 0.999 <= cosine(exact, rounded).mean() < 1


def test_verify_passes_each_of_its_stages(family, bundles, checkpoints):
    folder = bundles(family, "int8")
    reports = verify(folder, checkpoint=str(checkpoints(family)), text="Hello there.", frames=8)
    assert {r.stage: r.passed for r in reports} == dict.fromkeys(
        open_bundle(folder).manifest.graphs, True
    )


@pytest.mark.parametrize(
    "spelling", ["<|im_end|>", "<|eot_id|>", "<|semantic:7|>", "<|AUDIO_OUT|>"]
)
def test_no_text_can_spell_a_control_token(family, bundles, spelling):
    prompts = Rig(bundles(family)).prompts
    plain, spelled = (prompts.build(text) for text in ("x", spelling))
    added = sum(
        len(getattr(spelled, part)) - len(getattr(plain, part))
        for part in ("embeds", "trailing_text")
    )
    assert added > 6  # a control token would be one


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_stock_onnx_runtime_runs_the_same_bundle(family, bundles, monkeypatch, precision):
    case = cases(family)[0]
    on_kernels = Rig(bundles(family, precision))
    monkeypatch.setenv("TALKPORT_KERNELS", "off")
    found = on_kernels.forced_logits(case.steps, **case.options)
    # Far nearer than the 40 dB that 8 bits leave, but rounded otherwise.
    bounds = [(EXACT_EXPERTS, 100 if precision == "fp32" else 70)]
    for variables, least in bounds + [({}, 35)] * (family == "omni-tiny"):
        with mock.patch.dict(os.environ, variables):
            stock = Rig(bundles(family, precision))
            expected = stock.forced_logits(case.steps, **case.options)
        assert all(least < decibels < 200 for decibels in map(snr, expected, found))
    codes = load_recording(RECORDED / f"{family}.npz")[1][CODEC_CASE]["codes"][:20]
    # Only the kernels round a 16-bit codec's activations: 84 dB, in each of some 25 matrices.
    least = 100 if precision == "fp32" else 70
    assert least < snr(*(rig.decode(codes, 7) for rig in (stock, on_kernels))) < 200


def test_audio_is_the_same_to_the_bit_in_chunks_of_fewer_frames_than_threads(family, bundles):
    folder = bundles(family, "int8")
    one, many = (Rig(folder, functools.partial(open_engine, threads=n)) for n in (1, 4))
    codes = load_recording(RECORDED / f"{family}.npz")[1][CODEC_CASE]["codes"][:16]
    whole = one.decode(codes, 16)
    for rig, chunk in (one, 1), (many, 1), (many, 3):
        np.testing.assert_array_equal(rig.decode(codes, chunk), whole)


def test_int8_speech_is_the_same_to_the_bit_in_a_batch_and_on_any_threads(family, bundles):
    def speak(tts, seed):
        speech = tts.speak("Hello there." * (1 + seed), sampling=seeded(seed), max_frames=20)
        return speech.codes, speech.audio

    with talkport.load(bundles(family, "int8"), threads=1) as tts:
        alone = [speak(tts, seed) for seed in range(4)]
    with talkport.load(bundles(family, "int8"), threads=3) as tts, ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(functools.partial(speak, tts), range(4))), alone)
