"""Work that must end before its task does."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


async def despite_cancellation(work: Coroutine[Any, Any, _T]) -> _T:
    """Finish `work` even if this task is cancelled, and then let the cancellation continue."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():  # It can be cancelled again, as when a pause interrupts both a call and its stage.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.result()
        raise


async def finish_in_thread(function: Callable[_P, _T], *arguments: _P.args, **options: _P.kwargs) -> _T:
    """As `asyncio.to_thread`, but a cancelled task waits for the thread, so that its clean-up does not race with it."""
    return await despite_cancellation(asyncio.to_thread(function, *arguments, **options))
