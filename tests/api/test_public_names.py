import inspect

import checkpoint_hub as ch


def test_help_can_show_every_signature():
    """An annotation that names a type imported for the checker alone would raise here, and so in a notebook's `?`."""
    public = [getattr(ch, name) for name in ch.__all__]
    methods = [method for owner in public for _, method in inspect.getmembers(owner, inspect.isfunction)]
    signatures = [inspect.signature(function) for function in (*filter(inspect.isfunction, public), *methods)]
    assert sum("url" in signature.parameters for signature in signatures) >= 5
