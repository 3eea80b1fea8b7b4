"""The plan of an arena, and tensors that outlive a branch or a loop."""

import itertools

import numpy as np
from graphs import check, model
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import topi_ext
from topi_ext.executor.arena import Region, plan


@seed(0)
@settings(max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 4)), max_size=12))
def test_regions_that_live_together_never_overlap(drawn):
    regions = [Region(size, first, first + steps) for size, first, steps in drawn]
    offsets, size = plan(regions)
    assert all(offsets[x] % 64 == 0 and offsets[x] + x.size <= size for x in regions)
    for a, b in itertools.combinations((x for x in regions if x.size), 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]


def test_a_chain_takes_room_for_two_tensors():
    body = " ".join(f"x{n + 1} = MatMul(x{n}, x{n})" for n in range(6))
    compiled = topi_ext.compile_model(model("float[64,64] x0", body, "x6"))
    assert compiled.code.host.arena_bytes <= 3 * 64 * 64 * 4


def test_what_a_branch_or_a_loop_passes_on_is_not_overwritten():
    body = """a = MatMul(x, x) b = MatMul(a, x)
        kept = If<then_branch = t () => (p) { p = Identity(a) },
                  else_branch = e () => (q) { q = MatMul(b, b) }>(flag)
        same = Loop<body = l (int64 i, bool c, float[4,4] s) => (bool d, float[4,4] u) {
            d = Identity(c) u = Identity(s) }>(trips, , b)
        f = MatMul(kept, same) g = MatMul(f, f) h = MatMul(g, f) k = MatMul(h, g)
        y = Sum(k, kept, same) given = Identity(x)"""
    x = np.random.default_rng(0).random((4, 4), "float32") / 2
    feeds = (
        {"x": x, "flag": np.array(flag), "trips": np.array(trips)}
        for flag, trips in itertools.product((True, False), (0, 3))
    )
    check(model("float[4,4] x, bool flag, int64 trips", body, "y, given"), *feeds)
