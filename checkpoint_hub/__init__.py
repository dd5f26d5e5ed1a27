"""Open any machine-learning checkpoint by URL, lazily and verified, as names to numpy arrays."""

import lazy_loader

__version__ = "0.2.0"

# The public names are those that __init__.pyi imports. Each module loads when one of its names is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
