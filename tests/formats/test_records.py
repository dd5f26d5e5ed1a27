import io

import pytest

import checkpoint_hub as ch
from checkpoint_hub.formats.pytorch1 import RecordReader, RecordWriter
from tests.support.corpus import Case, cases, path_of


def test_records_by_key_last_and_in_sequence():
    case = Case("pytorch1/records-sizes")
    wanted = [(record["offset"], record["size"]) for record in case.extra["records"]]
    with RecordReader(case.path) as reader:
        sequence = iter(reader)
        first = next(sequence)
        # Neither of these moves the sequence.
        assert (len(reader.read(512)), len(reader.last())) == (65, wanted[-1][1])
        assert [(key, len(payload)) for key, payload in (first, *sequence)] == wanted
        assert reader.keys() == [key for key, _ in wanted]
        for key in (0, 65, 128, 1 << 30):
            with pytest.raises(ch.CorruptCheckpointError, match="record"):
                reader.read(key)


def test_a_file_without_records():
    with RecordReader(path_of("pytorch1/empty")) as reader:
        assert (list(reader), reader.last()) == ([], None)


@pytest.mark.parametrize("case", cases("pytorch1/*"), ids=lambda case: case.id)
def test_the_writer_frames_records_as_torch_did(case):
    original, copy = case.path.read_bytes(), io.BytesIO()
    with RecordReader(case.path) as reader, RecordWriter(copy, version=reader.version, filler=original[63]) as writer:
        for key, payload in reader:
            assert writer.write(payload) == key
    assert copy.getvalue() == original


def test_an_unfinished_file_is_not_valid():
    file = io.BytesIO()
    with pytest.raises(ZeroDivisionError), RecordWriter(file) as writer:
        writer.write(b"record")
        writer.write(1 / 0)
    with pytest.raises(ch.CorruptCheckpointError, match="no footer"):
        ch.open(file)
