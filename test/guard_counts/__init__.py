"""Counts the MPX memory guards that the range analysis removes: `make guard-counts`."""
