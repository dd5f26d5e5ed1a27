"""Keras's files, and any other HDF5."""
