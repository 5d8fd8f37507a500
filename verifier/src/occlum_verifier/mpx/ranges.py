"""The arithmetic of the range analysis: pure functions, each of which the tests prove with an SMT solver.

A `Range` (low, high) says that a 64-bit value lies in first + low .. last + high, where `first` and `last` are the
addresses of the data region's first and last byte. Either end may have either sign, and the sums wrap at 2^64. No range
reaches much further than LIMIT from the region, so two ranges of one value wrap alike, and can be intersected.

A `maximum` says that a 64-bit value lies in 0 .. maximum. Throughout, None says nothing.
"""

Range = tuple[int, int]

# So much on either side of the data region is never mapped.
MARGIN = 1 << 20
# The two strengths of a range at a branch target. At an entry, %rsp has the first.
NEAR: Range = (-(128 << 10), 128 << 10)
FAR: Range = (-(512 << 10), 512 << 10)
LIMIT = 1 << 32


def shifted(known: Range, constant: int) -> Range | None:
    """The range of a value plus `constant`."""
    low, high = known[0] + constant, known[1] + constant
    return (low, high) if low >= -LIMIT and high <= LIMIT else None


def indexed(base: Range, maximum: int, scale: int) -> Range:
    """The range of base + index * scale, for an index with this maximum."""
    return base[0], base[1] + maximum * scale


def meet(one: Range, other: Range) -> Range:
    """The range of a value that has both."""
    return (one[0] if one[0] > other[0] else other[0]), (one[1] if one[1] < other[1] else other[1])


def of_address(address: int, data_start: int, data_end: int) -> Range:
    """The range of an address in the file, once loaded. The data region holds data_start .. data_end - 1."""
    return address - data_start, address - (data_end - 1)


def after_access(displacement: int, reach: int = 0) -> Range:
    """The range of a value, if value + displacement + something in 0 .. reach is in the data region."""
    return -displacement - reach, -displacement


def covers(known: Range, displacement: int, size: int) -> bool:
    """Whether `size` bytes at value + displacement lie in the data region and its margins."""
    return known[0] + displacement >= -MARGIN and known[1] + displacement + size - 1 <= MARGIN


def within(known: Range, bound: Range) -> bool:
    """Whether a value with the first range also has the second."""
    return known[0] >= bound[0] and known[1] <= bound[1]


def rounded(known: Range) -> Range | None:
    """A range that follows from `known`, of the few that a branch target keeps."""
    if within(known, NEAR):
        return NEAR
    return FAR if within(known, FAR) else None


def small(maximum: int) -> int | None:
    """A maximum worth keeping. The value fits in 32 bits, so a 32-bit operation on it does not wrap."""
    return maximum if 0 <= maximum <= MARGIN else None


def rounded_maximum(maximum: int) -> int | None:
    """A maximum that follows from this one, of the few that a branch target keeps."""
    if maximum <= 0xFF:
        return 0xFF
    return 0xFFFF if maximum <= 0xFFFF else None
