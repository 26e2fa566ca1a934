import random

import pytest

from memstore.reports.control import compare


def bounds(mean):
    return pytest.approx((mean.mean, mean.low, mean.high), abs=0.002)


def test_passes_and_fails_get_newcombes_published_interval():
    found = compare("passed", [1] * 56 + [0] * 14, [1] * 48 + [0] * 32, is_score=True)
    assert bounds(found.difference) == (0.2, 0.0524, 0.3339) and found.verdict == "higher"


def test_all_passes_on_both_sides_do_not_show_that_they_are_equal():
    found = compare("passed", [1] * 10, [1] * 10, is_score=True)
    assert bounds(found.difference) == (0, -0.2775, 0.2775) and found.verdict == "unclear"


def test_a_mean_gets_students_interval():
    found = compare("cost", range(1, 12), range(11, 22))  # t is 2.228 at 10 degrees of freedom, and 2.086 at 20
    assert bounds(found.memory) == (6, 3.772, 8.228) and bounds(found.difference) == (-10, -12.95, -7.05)
    assert found.verdict == "lower"


@pytest.mark.parametrize("few", [0, 1, 2, 9])
def test_a_few_sessions_tell_nothing_however_far_apart(few):
    assert compare("cost", [100 + at for at in range(few)], [1, 2] * 50).verdict == "too_few"


def test_sides_that_do_not_differ_are_seldom_said_to():
    draw = random.Random(0)
    sides = ([[draw.lognormvariate(0, 1) for _ in range(size)] for size in (30, 20)] for _ in range(400))
    assert 4 < sum(compare("cost", *pair).verdict != "unclear" for pair in sides) < 32
