"""Works around a slowness of CPython, which allocates its call stack in blocks of 16 KB.

It frees a block as soon as it is empty, so a loop at the end of one makes two system calls for each Python call.
Importing a provider's SDK then takes a fifth longer.
"""

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_FRAME_SLOTS = 1 << 15
"""CPython rounds the block for this frame up to 512 KB. The free half holds all the calls below it."""


def call_in_large_block(function: Callable[[], _T]) -> _T:
    def large_frame() -> _T:
        return function()

    large_frame.__code__ = large_frame.__code__.replace(co_stacksize=_FRAME_SLOTS)
    return large_frame()
