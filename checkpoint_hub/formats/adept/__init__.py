"""Adept parameter files."""
