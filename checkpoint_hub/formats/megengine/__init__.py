"""MegEngine graph dumps."""
