"""What a request gives back, with no model."""

import numpy as np
import pytest

from talkport import Chunk
from talkport.engines.manifest import AudioFormat
from talkport.runtime.results import join_chunks


@pytest.mark.parametrize(
    ("texts", "joined"),
    [
        (["One.", "", "Two."], "One. Two."),
        (["你好。", "“走吧！”", "はい。", "OK.", "好。"], "你好。“走吧！”はい。OK. 好。"),
        (["안녕.", "가자."], "안녕. 가자."),
    ],
)
def test_segments_are_joined_as_their_script_spaces_sentences(texts, joined):
    silence = {"audio": np.zeros(1, np.float32), "codes": np.zeros((0, 1), np.int32)}
    chunks = [Chunk(**silence, sample_rate=8, text=text, ends_segment=True) for text in texts]
    assert join_chunks(chunks, AudioFormat(8, 1, (2,), (0,))).text == joined
