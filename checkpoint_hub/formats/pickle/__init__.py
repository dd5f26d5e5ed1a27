"""Plain pickles: MegEngine, Paddle and any other that holds arrays."""
