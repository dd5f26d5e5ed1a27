"""Turns locations into verified arrays, the same way for every format."""
