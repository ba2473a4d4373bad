"""The real onnxruntime-gpu, over stubs: every node is on the GPU, on our streams, and captured."""

import pytest

from talkport.engines.bundle import open_bundle
from tests.engines.gpu import stubs
from tests.support import FAMILIES

pytestmark = pytest.mark.stubs

CASES = [(family, "bf16", "frame") for family in FAMILIES]
CASES += [("qwen3-tts-wide", "fp32", "frame"), ("qwen3-tts-wide", "fp16", "step")]


@pytest.mark.parametrize(("family", "precision", "form"), CASES)
def test_a_frame_is_graph_launches_on_our_streams(bundles, tmp_path, family, precision, form):
    folder, log = bundles(family, precision, target="cuda", predictor=form), tmp_path / "log"
    events = stubs.drive(folder, [3, 1], log)
    stubs.check_log(events, manifest := open_bundle(folder).manifest)
    whole_cache = manifest.graphs["talker"].cache[0].bytes(1, 1, 16)
    assert all(int(e.detail) != whole_cache for e in events if e.captured and e.kind == "copy")
    assert not [event for event in events if "Ungroup" in event.detail]  # a copy for each head
