from hypothesis import given
from hypothesis import strategies as st

from talkport.engines.gpu.profiles import (
    buckets,
    choose_profile,
    plan_profiles,
    round_up,
    round_up_pages,
)
from talkport.exporter.options import ExportOptions


def test_buckets_double_up_to_the_limit():
    assert [buckets(most) for most in (1, 2, 6, 8)] == [[1], [1, 2], [1, 2, 4, 6], [1, 2, 4, 8]]


def test_page_buckets_waste_less_than_a_fifth_from_256_on():
    sizes = sorted({round_up_pages(pages, 1000) for pages in range(1, 1001)})
    assert sizes == [16, 32, 64, 128, 192, 256, 320, 384, 448, 512, 640, 768, 896, 1000]


@given(st.integers(1, 256), st.integers(64, 5000), st.data())
def test_every_call_has_a_profile_and_decode_has_one_tuned_for_it(max_batch, context, data):
    options = ExportOptions(target="tensorrt", max_batch=max_batch, context=context)
    limits, gpu = options.limits, options.gpu_limits

    def batch_and_pages(most):
        rows = data.draw(st.integers(1, most))
        pages = data.draw(st.integers(rows, min(rows * gpu.pages_for(context), gpu.pages)))
        assert round_up_pages(pages, gpu.pages) >= pages
        return round_up(rows, max_batch), round_up_pages(pages, gpu.pages)

    def chosen(graph, *shape):
        profiles = plan_profiles(graph, limits, gpu)
        assert all(p.batch[2] * p.length[2] > 1 for p in profiles)  # or the weights are doubled
        assert all(list(axis) == sorted(axis) for p in profiles for axis in p.axes)
        profile = profiles[choose_profile(profiles, *shape)]
        assert profile.admits(*shape)
        return profile

    batch, pages = batch_and_pages(max_batch)
    step = chosen("talker", batch, 1, pages)
    assert step.batch[1] == chosen("predictor", batch, 1).batch[1] == batch
    batch = round_up(data.draw(st.integers(1, gpu.prefill_rows)), max_batch)
    pages = round_up_pages(data.draw(st.integers(1, gpu.pages_for(context))), gpu.pages)
    assert chosen("talker", batch, data.draw(st.integers(2, limits.max_prefill)), pages) != step
    chunk = round_up(data.draw(st.integers(1, limits.max_chunk)), limits.max_chunk)
    chosen("codec", round_up(data.draw(st.integers(1, gpu.codec_rows)), gpu.codec_rows), chunk)
