"""Finds the lines that the test programs mark with a comment."""

from pathlib import Path

HERE = Path(__file__).parent


def marked(source: str, mark: str) -> str:
    """`FILE:LINE` for the line of `source` that ends with `// MARK`."""
    lines = (HERE / source).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"// {mark}")]
    return f"{source}:{number}"
