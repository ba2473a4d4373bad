"""With a real engine, each request gets what it would get alone, and fails alone."""

import numpy as np
import pytest

from talkport.runtime.generation.worker import Worker
from tests.support import FAMILIES, seeded
from tests.support.rig import Rig
from tests.support.traffic import Caller, check_seeds


@pytest.mark.parametrize("family", [*FAMILIES, "qwen3-tts-base"])
def test_random_traffic_gives_each_request_its_solo_codes(bundles, family):
    check_seeds(Rig(bundles(family)), range(4))


@pytest.mark.parametrize("fault", ["nan", "admission", "prefill"])
def test_a_failing_request_fails_alone(bundle, fault):
    rig = Rig(bundle)
    worker = Worker(rig.engine, rig.manifest)
    alone, bad, good = (
        Caller.of(rig.manifest, rig.prompts.build("Hi."), seeded(), frames) for frames in (9, 99, 9)
    )
    text = bad.request.text
    if fault == "nan":
        text[:] = [text[0]] * 3 + [text[0] * np.nan]
    elif fault == "admission":
        bad.request.prompt.codec_state["misshapen"] = np.zeros(1)
    else:
        text[0] = np.zeros(3)
    for callers in [alone], [bad, good]:
        for caller in callers:
            worker.submit(caller.request)
        while worker.run_next_batch():
            pass
    assert [c.codes.tolist() for c in good.chunks] == [c.codes.tolist() for c in alone.chunks]
    assert (good.request.outcome, isinstance(bad.request.outcome, Exception)) == (
        "max_frames",
        True,
    )
    assert not worker.scheduler.running
