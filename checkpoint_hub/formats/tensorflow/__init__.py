"""TensorFlow checkpoints: the v2 bundle, and v1."""
