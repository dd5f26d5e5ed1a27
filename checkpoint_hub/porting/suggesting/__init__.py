"""Suggesting rules from the names, shapes and values of two models."""
