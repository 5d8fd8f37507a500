"""Runs CPython's own tests in the LibOS and on Linux, and compares them. See docs/reference/python-tests.md."""
