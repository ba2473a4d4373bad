"""A stored trace is reused for the same stage, and for no other."""

import onnx_ir as ir
import pytest
import torch

from talkport.exporter import tracing
from talkport.exporter.families import read_model
from talkport.exporter.options import ExportOptions
from talkport.exporter.speech import build_stages
from tests.support.traces import shortcuts, trace_key


@pytest.mark.parametrize(
    "values",
    [(torch.half, torch.bfloat16), ((1, 2), (1, 3)), ("a", "b"), (torch.ones(1), torch.zeros(1))],
    ids=["type", "tuple", "string", "tensor"],
)
def test_any_setting_of_a_layer_is_in_the_key(checkpoints, values):
    keys = []
    for value in values[0], *values:
        _, model = read_model(str(checkpoints("qwen3-tts-wide")), None)
        talker = build_stages(model, ExportOptions(context=64))["talker"]
        talker.decoder.layers[0].setting = value
        keys.append(trace_key(talker))
    assert keys[0] == keys[1] != keys[2]


def test_the_shortcuts_change_no_graph(checkpoints):
    def traced():
        _, model = read_model(str(checkpoints("qwen3-tts-wide")), None)
        talker = build_stages(model, ExportOptions(context=64))["talker"]
        return ir.to_proto(tracing.trace(talker)).SerializeToString()

    with shortcuts():
        quick = traced()
    assert quick == traced()
