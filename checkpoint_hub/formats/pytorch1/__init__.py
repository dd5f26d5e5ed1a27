"""The PYTORCH1 container of PyTorch's 1.0 previews."""

from checkpoint_hub.formats.pytorch1.records import RecordReader, RecordWriter

__all__ = ["RecordReader", "RecordWriter"]
