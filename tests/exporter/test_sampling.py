"""The exported sampler, against the definitions of its filters."""

import numpy as np
import pytest
from scipy import stats

from talkport.exporter.layers.sampling import LateTemperatureSampler, Sampler, unless_forced
from talkport.exporter.stages.stage import floats, ints
from talkport.runtime.generation.sampling import uniforms
from tests.exporter.single_stage import compile_stage
from tests.support.theory import late_probabilities, probabilities

VOCABULARY, CAP = 40, 16
LOGITS = np.random.RandomState(0).normal(0, 1.2, VOCABULARY).astype(np.float32)


THEORY = {Sampler: probabilities, LateTemperatureSampler: late_probabilities}


@pytest.fixture(scope="module", params=THEORY)
def kind(request):
    return request.param


@pytest.fixture(scope="module", params=[False, True], ids=["standard", "kernel"])
def draw(request, tmp_path_factory, kind):
    """Draws with a sampler that may sort every code, and with one that sorts only CAP."""

    def both(_, given):
        filters = given["filters"]
        samplers = [
            kind(filters, VOCABULARY, cap, kernels=request.param) for cap in (VOCABULARY, CAP)
        ]
        return [
            unless_forced(s.sample(given["logits"], given["uniform"]), given["forced"])
            for s in samplers
        ]

    inputs = floats("logits", VOCABULARY), floats("filters", 3), floats("uniform", 1)
    outputs = ints("complete", 1), ints("capped", 1)
    run = compile_stage(tmp_path_factory.mktemp("s"), (*inputs, ints("forced", 1)), outputs, both)

    def draw(filters, uniform, logits=LOGITS, forced=-1):
        uniform = np.array(uniform, np.float32).reshape(-1, 1)

        def rows(values, width, dtype):
            return np.broadcast_to(np.array(values, dtype), (len(uniform), width)).copy()

        results = run(
            logits=rows(logits, VOCABULARY, np.float32),
            filters=rows(filters, 3, np.float32),
            uniform=uniform,
            forced=rows(forced, 1, np.int32),
        )
        return [codes[:, 0] for codes in results]

    return draw


@pytest.mark.parametrize(
    "filters", [(1, 0, 1), (0.9, 10, 1), (2, 16, 1), (1, 0, 0.6), (0.7, 8, 0.8), (1.5, 12, 0.4)]
)
def test_codes_follow_the_filtered_distribution(draw, kind, filters):
    expected = THEORY[kind](LOGITS, *filters)
    for codes in draw(filters, uniforms(seed=7, steps=4000, codes=16)):
        counts = np.bincount(codes, minlength=VOCABULARY)
        assert not counts[expected == 0].any()
        kept = expected > 0
        assert stats.chisquare(counts[kept], expected[kept] * len(codes)).pvalue > 1e-3


def test_a_nucleus_wider_than_the_cap_takes_in_every_code(draw, kind):
    complete, capped = draw((3, 0, 0.9), uniforms(seed=7, steps=1000, codes=16))
    assert len(set(complete)) == np.count_nonzero(THEORY[kind](LOGITS, 3, 0, 0.9)) > CAP
    assert len(set(capped)) == VOCABULARY


def test_the_extreme_uniforms_never_draw_a_masked_code(draw):
    logits = LOGITS.copy()
    logits[:3] = logits[-2:] = -np.inf
    for codes in draw((1, 0, 1), [0, 1 - 2**-24], logits):
        assert codes.tolist() == [3, VOCABULARY - 3]


def test_greedy_takes_the_first_of_equal_best_codes(draw):
    logits = LOGITS.copy()
    logits[[9, 30]] = 50
    assert draw((1, 1, 1), [0], logits)[0] == 9


def test_each_row_has_its_own_filters_and_forced_code(draw):
    filters = [(1, 1, 1), (1, 0, 1e-9), (1e-5, 0, 1), (1, 0, 1), (1, 1, 1)]
    codes = draw(filters, [0.9999] * 5, forced=[[-1], [-1], [-1], [-1], [0]])[0]
    assert codes.tolist() == [LOGITS.argmax()] * 3 + [VOCABULARY - 1, 0]
