"""The whole of Qwen3-Omni on a GPU."""

import shutil

import pytest

import talkport
from talkport.engines.bundle import open_parts
from talkport.engines.gpu.records import read_record
from talkport.exporter.verify import verify
from tests.checkpoints import make_checkpoint
from tests.engines.gpu.conftest import all_real_and_simulated, one_simulated_and_all_real, simulated
from tests.reference.chats import CHATS, CONTEXT
from tests.support import corrupt_weight, run
from tests.support.chatting import WHOLE, assert_equals_upstream, turns_of

pytestmark = pytest.mark.filterwarnings("ignore:The speech was cut")


@all_real_and_simulated("tensorrt-rtx", "cuda", "torch")
def test_conversations_at_once_and_in_turn_equal_upstreams(gpu):
    with talkport.load(gpu.bundle("omni-chat", max_batch=3, **WHOLE)) as model:
        turns = [next(turns_of(name)) for name in CHATS]
        chats = [model.chat(messages, **options) for messages, options, _ in turns]
        for chat, (*_, case) in zip(chats, turns, strict=True):
            assert_equals_upstream(chat.result(), case)
        for messages, options, case in turns_of("three-turns"):
            assert_equals_upstream(reply := model.chat(messages, **options).result(), case)
    assert reply.cached_tokens > 60


@one_simulated_and_all_real
def test_a_narrow_precision_is_near_the_checkpoint(gpu, checkpoints):
    folder = gpu.bundle("omni-text", "bf16", context=CONTEXT)
    reports = verify(folder, checkpoint=str(checkpoints("omni-text")), text=None, frames=1)
    assert [report.passed for report in reports] == [True] * 3
    assert reports[-1].logit_error > 1e-3


@simulated("cuda")
@pytest.mark.parametrize(("graph", "stage"), [("vision", "vision"), ("thinker_003", "thinker")])
def test_a_stage_that_computes_wrongly_fails_the_self_check(gpu, copy_of, graph, stage):
    folder = copy_of(gpu.bundle("omni-chat", max_batch=3, **WHOLE))
    corrupt_weight(folder / "thinker", graph, "output", times=-1)
    with pytest.raises(talkport.EngineError, match=f"self-check.*the {stage}'s results"):
        talkport.load(folder)


@pytest.mark.tensorrt
def test_a_whole_bundle_builds_both_its_parts(bundles, copy_of):
    folder = copy_of(bundles("omni-chat", target="tensorrt", max_batch=2, **WHOLE))
    run("talkport", "build", folder).check_returncode()
    assert run("talkport", "info", folder).stdout.count(b"TensorRT-RTX") == 3 + 5


@pytest.mark.tensorrt
@pytest.mark.slow
def test_every_graph_builds_at_the_true_widths(tmp_path):
    """With one copy of the experts, and scratch for no more than one layer's."""
    checkpoint = make_checkpoint("omni-thinker-1", tmp_path / "checkpoint")
    run(
        "talkport", "export", checkpoint, "-o", tmp_path / "bundle", "--target=tensorrt"
    ).check_returncode()
    bundle = open_parts(tmp_path / "bundle").thinker
    records = {graph: read_record(bundle, graph) for graph in ("audio", "vision", "thinker_000")}
    shutil.rmtree(tmp_path)
    assert not any(record.fallback for record in records.values())
    record, experts = records["thinker_000"], 2 * 3 * 128 * 768 * 2048
    head = 2 * 152064 * 2048  # which the prefill's profile has a copy of
    assert experts < record.weights_bytes - 2 * head < 1.1 * experts
    assert record.scratch_bytes < 1.3 * experts
