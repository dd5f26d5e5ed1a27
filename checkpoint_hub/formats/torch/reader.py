"""`torch.save`, in any of its containers."""

from checkpoint_hub.formats import signatures
from checkpoint_hub.formats.backend import Context
from checkpoint_hub.model.catalog import Catalog


def describe(file: Context) -> Catalog:
    if file.head.startswith(b"PK"):
        from checkpoint_hub.formats.torch.archive import describe_zip

        return describe_zip(file)
    if signatures.torch_distributed(file):
        from checkpoint_hub.formats.torch.distributed import describe_distributed

        return describe_distributed(file)
    from checkpoint_hub.formats.torch.legacy import describe_stream, describe_tar

    return describe_tar(file) if signatures.torch_tar(file) else describe_stream(file)
