"""`make bench`: the same sources in the LibOS and on Linux, run alternately. See docs/reference/performance.md."""
