"""From tensors to options. This needs no Triton."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport import InputError
from talkport.runtime.serving.triton.inputs import read_request


def strings(**values):
    return {name: np.array([value], object) for name, value in values.items()}


def test_no_configuration_opens_an_option_that_is_a_path():
    with pytest.raises(InputError, match="There is no input ref_audio"):
        read_request(strings(text=b"Hello.", ref_audio=b"clip.wav"), voices=None)


@given(st.text().filter(lambda text: text[:1] != "\ufeff"), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_text_arrives_unchanged(text, encoding):
    assert read_request(strings(text=text.encode(encoding)), voices=None)[0] == text


@given(st.floats(0, 100, width=32))
def test_a_number_keeps_its_bits(number):
    _, options = read_request(
        strings(text=b"") | {"temperature": np.array([number], np.float32)}, voices=None
    )
    assert np.float32(options.sampling.temperature) == number
