"""Every kernel against its ONNX function, on every instruction set."""

import contextlib
import functools
import os
from unittest import mock

import numpy as np
import pytest
import torch

from talkport.exporter.kernels.panels import PanelMatrix
from talkport.exporter.lowering import INT16_PANELS
from talkport.exporter.weights import known
from tests.kernels.cases import FORMS, OPERATORS, Random, cases, linear, stored
from tests.kernels.hosts import Driver, RefusedError, in_onnxruntime
from tests.support import EXACT_EXPERTS, snr

ARM = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"
NO_AVX = "qemu-x86_64", "-cpu", "Nehalem"
X86 = "portable", "avx2", "avx512", "avx512vnni", "amx"
DRIVERS = [
    *(("sanitized", name, ()) for name in X86),
    ("optimised", "portable", NO_AVX),
    ("optimised", "avx2", ()),  # the best that the processor has is optimised in ONNX Runtime
    *((f"arm-{b}", name, ARM) for b in ("optimised", "sanitized") for name in ("portable", "neon")),
]


def start(build, name, emulator, threads):
    """On simulated instructions, if this processor lacks the real ones."""
    driver = Driver(build, name, emulator, threads)
    if driver.instruction_set == "none" and name in X86[2:]:
        driver.close()
        driver = Driver("simulated", name, emulator, threads)
    assert driver.instruction_set == name
    return contextlib.closing(driver)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(False, id="onnxruntime"),
        pytest.param(True, id="team"),
        *(
            pytest.param(each, id="-".join([*each[:2], *each[2][:1]]), marks=pytest.mark.drivers)
            for each in DRIVERS
        ),
    ],
)
def hosts(request):
    """One with a single thread, and one with three."""
    if isinstance(request.param, bool):
        yield [functools.partial(in_onnxruntime, threads=n, team=request.param) for n in (1, 3)]
    else:
        with start(*request.param, 1) as single, start(*request.param, 3) as threaded:
            yield single, threaded


@functools.cache
def specified(operator):
    with mock.patch.dict(os.environ, EXACT_EXPERTS):
        return [in_onnxruntime(case, kernels=False) for case in cases(operator)]


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_kernel_equals_its_function(hosts, operator):
    for case, expected in zip(cases(operator), specified(operator), strict=True):
        for wanted, found in zip(expected, hosts[0](case), strict=True):
            if operator == "Sample" or not wanted.size:
                np.testing.assert_array_equal(found, wanted, case.name, strict=True)
            else:
                # Rounding a block with a peak of 3 deviations to 16 bits leaves 91 dB, on each
                # side. SwiGLU's results have higher peaks, and an expert is two products.
                # Winograd's transforms magnify float32's rounding.
                least = 80 if "Int" in case.name else 105 if "Winograd" in case.name else 115
                assert snr(wanted, found) > least, case.name


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_row_is_the_same_to_the_bit_in_any_batch_on_any_threads(hosts, operator):
    single, threaded = hosts
    for case in cases(operator):
        whole = single(case)
        for rows in slice(None), slice(-1, None), slice(1, 5):
            if len(case.inputs[0][rows]):
                for wanted, found in zip(whole, threaded(case.rows(rows)), strict=True):
                    np.testing.assert_array_equal(found, wanted[rows], case.name)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_nan_stays_in_its_row_and_is_not_lost(hosts, operator, value):
    for case in cases(operator)[::3]:
        if not len(x := case.inputs[0].copy()):
            continue
        mask = case.inputs[6] if "Masked" in case.name else None
        if mask is not None:
            case = case.changed(6, np.ones_like(mask))
        x[0].flat[-1] = value
        clean, found = hosts[0](case), hosts[0](case.changed(0, x))
        for wanted, output in zip(clean, found, strict=True):
            np.testing.assert_array_equal(output[1:], wanted[1:], case.name)
        if operator == "Sample":  # its logits are checked apart, and the code is then looked up
            assert 0 <= found[0][0, 0] < x.shape[1]
        else:
            assert not np.isfinite(found[0][0]).all(), case.name


def test_a_nan_from_the_router_reaches_the_output(hosts):
    case = cases("Experts")[0]
    logits = case.inputs[1].copy()
    logits[1, 0, 4] = np.nan
    (y,) = hosts[0](case.changed(1, logits))
    assert np.isnan(y).all((1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize("form", [form for form in FORMS if form.bits <= 8], ids=str)
def test_the_largest_sums_and_the_smallest_blocks_come_out_right(hosts, form):
    case = linear(Random(0), form, "", "", "", rows=5, inputs=256, outputs=16)
    x = np.float32([1, -1, 0, 1e-38, 1e30])[:, None, None] * np.ones(256, np.float32)
    case = case.changed(0, x).changed(2, np.ones_like(case.inputs[2]))
    half = 1 << form.bits - 1
    for byte, level in (255, half - 1), (0, -half):
        (y,) = hosts[0](case.changed(1, np.full_like(case.inputs[1], byte)))
        np.testing.assert_allclose(y, x[:, :, :16] * 256 * level, rtol=1e-6, atol=1e-30)


def test_the_largest_sums_of_16_bit_weights_do_not_overflow(hosts):
    """An input that is a multiple of the weights meets the bound of their norms."""
    rows = np.float32([np.ones(96), np.eye(96)[0], np.arange(96) < 2, np.arange(96) - 48])
    case = linear(Random(0), INT16_PANELS, "", "", "", rows=12, inputs=96, outputs=4)
    levels, scales = stored(PanelMatrix([known(torch.from_numpy(rows))], INT16_PANELS))
    x = np.concatenate([rows, -rows, 1e30 * rows])
    (y,) = hosts[0](case.changed(0, x[:, None]).changed(1, levels).changed(2, scales))
    assert min(map(snr, x.astype(float) @ rows.T, y[:, 0].astype(float))) > 70


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_misshapen_or_mistyped_input_is_refused(hosts, operator):
    case = cases(operator)[1]
    for i, x in enumerate(case.inputs):
        if x is not None:
            mistyped = x.astype(np.uint8 if x.dtype == np.float32 else np.float32)
            for value in mistyped, np.concatenate([x, x], -1)[None]:
                with pytest.raises(RefusedError):
                    hosts[0](case.changed(i, value))


@pytest.mark.parametrize(
    ("operator", "index", "value"),
    [
        ("CachedAttention", 5, -1),
        ("CachedAttention", 5, 38),
        ("WindowAttention", 5, -1),
        ("WindowAttention", 5, 2**31 - 1),
        ("WindowAttention", 6, 2),
        ("Conv", 4, 2),
        ("Conv", 4, -1),
        ("Linear", 3, 3),
        ("Linear", 3, -1),
    ],
)
def test_an_index_out_of_range_is_refused(hosts, operator, index, value):
    case = next(case for case in cases(operator) if operator != "Linear" or "Pick" in case.name)
    with pytest.raises(RefusedError):
        hosts[0](case.changed(index, np.full_like(case.inputs[index], value)))


@pytest.mark.drivers
@pytest.mark.parametrize(
    ("build", "emulator", "best"),
    [
        ("optimised", NO_AVX, "portable"),
        ("optimised", ("qemu-x86_64", "-cpu", "Haswell"), "avx2"),
        ("simulated", (), "avx512vnni"),  # it has AMX, which must be asked for
        ("arm-optimised", ARM, "neon"),
    ],
)
def test_the_best_instruction_set_is_chosen(build, emulator, best):
    with contextlib.closing(Driver(build, "", emulator)) as driver:
        assert driver.instruction_set == best
