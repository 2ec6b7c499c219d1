"""Helpers that the Python tests share. The fixtures built on them are in tests/conftest.py."""
