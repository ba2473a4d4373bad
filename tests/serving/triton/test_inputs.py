"""From requests to text and options. This needs no Triton."""

import base64
import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from talkport import InputError
from talkport.runtime.serving.triton.inputs import Request, read_options, read_text
from talkport.runtime.serving.triton.sequences import Sequences

TEXTS = st.text().filter(lambda text: text[:1] != "\ufeff")
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig"])


def fragment(sequence_id=1, *, starts=False, ends=False, **inputs):
    return Request(inputs, (), sequence_id, starts, ends)


def test_no_configuration_opens_another_option():
    with pytest.raises(InputError, match="There is no input project"):
        read_options(Request({"project": b"folder"}), voices=None, cloning=None)


@given(TEXTS, ENCODINGS)
def test_text_arrives_unchanged(text, encoding):
    assert read_text(Request({"text": text.encode(encoding)})) == text


@given(st.floats(0, 100, width=32))
def test_a_number_keeps_its_bits(number):
    options = read_options(Request({"temperature": np.float32(number)}), voices=None, cloning=None)
    assert np.float32(options.sampling.temperature) == number


@pytest.mark.parametrize(
    "spell",
    [
        lambda data: b"DATA:audio/wav;BASE64," + base64.encodebytes(data),
        lambda data: b"data:;base64," + base64.urlsafe_b64encode(data).rstrip(b"="),
        lambda data: b"data:;base64," + base64.b64encode(data).replace(b"+", b"%2B"),
    ],
    ids=["capitals", "safe in URLs", "escaped"],
)
def test_a_data_url_gives_its_clip_however_it_is_spelled(spell):
    samples = np.random.default_rng(0).integers(-9999, 9999, 4000, np.int16)
    soundfile.write(file := io.BytesIO(), samples, 8000, format="WAV")
    cloning = SimpleNamespace(max_samples=8000, sample_rate=8000)
    audio, _ = read_options(Request({"ref_audio": spell(file.getvalue())}), None, cloning).ref_audio
    np.testing.assert_array_equal(audio[:, 0], samples / 2**15)


@given(st.lists(TEXTS, min_size=1, max_size=3), ENCODINGS, st.data())
def test_interleaved_sequences_cut_at_any_byte_keep_their_own_text(texts, encoding, data):
    sequences, ids = Sequences(reachable=True), [1, "1", 2][: len(texts)]
    started = [sequences.take(fragment(key, starts=True)) for key in ids]
    pieces = {}
    for key, text in zip(ids, texts, strict=True):
        encoded = text.encode(encoding)
        cuts = sorted(data.draw(st.lists(st.integers(0, len(encoded)), max_size=4)))
        pieces[key] = [encoded[a:b] for a, b in itertools.pairwise([0, *cuts, None])]
    for key in data.draw(st.permutations([each for each in ids for _ in pieces[each]])):
        assert not sequences.take(fragment(key, text=pieces[key].pop(0), ends=not pieces[key]))
    assert ["".join(sequence) for sequence in started] == texts


def test_text_that_ends_inside_a_character_is_refused():
    sequences = Sequences(reachable=True)
    sequence = sequences.take(fragment(starts=True, text=b"Gr"))
    sequences.take(fragment(text="ü".encode()[:1], ends=True))
    with pytest.raises(InputError, match="not valid UTF-8"):
        list(sequence)


def test_text_past_the_limit_is_refused_as_it_comes_and_ends_its_speech():
    sequences = Sequences(reachable=True)
    sequence = sequences.take(fragment(starts=True, text=b"a" * 2**23))
    sequences.take(fragment(text=b"a" * 2**23))
    assert sequence.cancellation is None
    with pytest.raises(InputError, match="over 16 MiB"):
        sequences.take(fragment(text=b"a"))
    assert "over 16 MiB" in sequence.cancellation


def test_an_id_is_free_after_its_end_while_its_speech_goes_on():
    sequences = Sequences(reachable=True)
    first = sequences.take(fragment(starts=True, text=b"One."))
    sequences.take(fragment(ends=True))
    with pytest.raises(InputError, match="has ended"):
        sequences.take(fragment(text=b"More."))
    second = sequences.take(fragment(starts=True, text=b"Two."))
    sequences.take(fragment(ends=True))
    assert (first.cancellation, "".join(first), "".join(second)) == (None, "One.", "Two.")


def test_late_fragments_are_dropped_until_their_sequence_is_forgotten():
    sequences = Sequences(reachable=True)
    sequence = sequences.take(fragment(starts=True, text=b"Early."))
    sequence.close()
    sequences.take(fragment(2, starts=True))
    assert not sequences.take(fragment(text=b"Late."))
    assert list(sequence) == []
    sequence.closed_at -= 31
    sequences.take(fragment(3, starts=True))
    with pytest.raises(InputError, match="No sequence with this id"):
        sequences.take(fragment(text=b"Later."))
    assert not sequences.take(fragment(2, text=b"Still open."))
