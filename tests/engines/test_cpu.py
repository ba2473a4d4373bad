"""The CPU engine."""

import contextlib

from talkport.engines.bundle import open_bundle
from talkport.engines.cpu import CpuEngine


def test_warming_up_leaves_no_state_and_no_time_behind(bundle):
    with contextlib.closing(CpuEngine(open_bundle(bundle), threads=1)) as engine:
        assert engine.bind(("codec",), [0], 1).arrays["audio"].any()  # so it has run
        for graph in "talker", "codec":
            state = engine.read_state(graph, 0)
            assert state
            assert not any(values.any() for values in state.values())
        assert not any(engine.seconds.values())
