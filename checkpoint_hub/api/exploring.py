"""The part of `Checkpoint` that is for looking at it."""

from checkpoint_hub.engine.views import View
from checkpoint_hub.model.text import byte_size, counted


class Exploring(View):
    def __repr__(self) -> str:
        details, names = self.details, self.names()
        size = byte_size(sum(self.info(name).nbytes for name in names))
        return f"<Checkpoint {details.name}: {details.format or 'tensors'}, {counted(len(names), 'tensor')}, {size}>"
