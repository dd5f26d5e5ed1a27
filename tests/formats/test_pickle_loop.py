"""Our opcode loop, against Python's own pickler and unpickler."""

import pickle
import pickletools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_hub as ch
from checkpoint_hub.formats._common.cursor import Cursor
from checkpoint_hub.formats._common.pickled.machine import Unpickler
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.errors import parsing
from checkpoint_hub.storage.blob import HEAD

LEAVES = (
    st.none() | st.booleans() | st.integers() | st.integers(0, 300) | st.floats(allow_nan=False) | st.text(max_size=300)
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(max_size=5), inner)
)


def ours(data):
    with parsing("pickle", "it"):
        return Unpickler(Cursor(Context.of_bytes(data, "pickle"))).load()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES, st.integers(0, 5), st.booleans())
def test_plain_values_and_shared_ones(value, protocol, optimized):
    data = pickle.dumps([value, [str(at) for at in range(300)] * 2, value], protocol)
    assert ours(pickletools.optimize(data) if optimized else data) == pickle.loads(data)


@pytest.mark.parametrize("protocol", [2, 4])
def test_every_opcode_can_lie_across_the_end_of_a_read(protocol):
    shared = ["x" * 250, *map(str, range(300))]
    tail = [(shared[0], shared[0], 1, 2, 300, shared[-1], f"{at}" * 80) for at in range(8)]
    for padding in range(HEAD - 4600, HEAD - 2600, 7):
        data = pickle.dumps([shared, "p" * padding, tail, [7] * 400, [shared[0]] * 400], protocol)
        assert ours(data) == pickle.loads(data)


def test_a_memo_that_is_not_filled_in_order():
    # Python 2's C pickler counts from 1. This one also skips an index and sets one twice.
    data = b"\x80\x02(K\x01q\x01K\x02r\x05\0\0\0K\x03q\x00K\x04q\x01h\x00h\x01j\x05\0\0\0t."
    assert ours(data) == pickle.loads(data) == (1, 2, 3, 4, 3, 4, 2)


@pytest.mark.parametrize("protocol", range(6))
def test_a_cut_pickle_is_an_error(protocol):
    data = pickle.dumps({"name": ["name", 1, 300, (2, 3)], "other": "name"}, protocol)
    for size in range(len(data)):
        with pytest.raises(ch.CorruptCheckpointError):
            ours(data[:size])
