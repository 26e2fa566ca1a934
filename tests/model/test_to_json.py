import enum
import json
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memstore.errors import InvalidInput
from memstore.model.checks import to_json

TEXTS = st.text(st.characters() | st.sampled_from("\ud800\0\x7f\u2028"), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES)
def test_a_value_loads_back_as_the_json_module_would_give_it(value):
    assert repr(json.loads(to_json(value, "it"))) == repr(json.loads(json.dumps(value)))


def test_subclasses_are_written_as_their_values():
    role, level = enum.Enum("Role", {"USER": "user"}, type=str), enum.IntEnum("Level", {"HIGH": 2**70})
    text, real = type("Text", (str,), {}), type("Real", (float,), {})
    value = OrderedDict({role.USER: [role.USER, level.HIGH, text("a"), real(0.5), True]})
    assert json.loads(to_json(value, "it")) == {"user": ["user", 2**70, "a", 0.5, True]}


@pytest.mark.parametrize("value", [float("nan"), float("-inf"), (1,), {1}, b"x", {1: 2}, 10**5000], ids=range(7))
def test_what_json_would_change_is_refused(value):
    for holder in ([value], {"in": value}):
        with pytest.raises(InvalidInput, match="is not JSON data"):
            to_json(holder, "it")
