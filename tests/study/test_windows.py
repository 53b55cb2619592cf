from itertools import accumulate, pairwise
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from boldkit.study import windows


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(1, 25))
def test_windows_cover_every_stretch_of_half_a_window_and_span_no_gap(sizes, length):
    stretches = list(pairwise([0, *accumulate(sizes)]))
    spans = windows(SimpleNamespace(segments=lambda: stretches), length, max(length // 2, 1))
    assert spans
    assert all(
        any(a <= start < stop <= min(b, start + length) for a, b in stretches) for start, stop in spans
    )
    covered = {frame for span in spans for frame in range(*span)}
    assert covered >= {frame for a, b in stretches if 2 * (b - a) >= length for frame in range(a, b)}
