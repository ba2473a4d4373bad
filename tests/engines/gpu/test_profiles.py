from hypothesis import given
from hypothesis import strategies as st

from talkport.engines.gpu.profiles import buckets, choose_profile, plan_profiles, round_up
from talkport.exporter.options import ExportOptions


def test_buckets_double_up_to_the_limit():
    assert [buckets(most) for most in (1, 2, 6, 8)] == [[1], [1, 2], [1, 2, 4, 6], [1, 2, 4, 8]]


@given(st.integers(1, 256), st.integers(2, 300), st.data())
def test_every_call_has_a_profile_and_decode_has_one_tuned_for_it(max_batch, eighths, data):
    limits = ExportOptions(target="tensorrt", max_batch=max_batch, context=8 * eighths).limits
    batch = round_up(data.draw(st.integers(1, max_batch)), max_batch)
    chunk = round_up(data.draw(st.integers(1, limits.max_chunk)), limits.max_chunk)
    tokens = data.draw(st.integers(2, limits.max_prefill))

    def chosen(graph, *shape):
        profiles = plan_profiles(graph, limits)
        assert all(p.batch[2] * p.length[2] > 1 for p in profiles)  # or the weights are doubled
        profile = profiles[choose_profile(profiles, *shape)]
        assert profile.admits(*shape)
        return profile

    assert chosen("talker", batch, 1).batch[1] == chosen("predictor", batch, 1).batch[1] == batch
    assert chosen("talker", 1, tokens) != chosen("talker", 1, 1)
    chosen("codec", batch, chunk)
