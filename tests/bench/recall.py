"""Recall from 100,000 memories against 10,000, in one project. Words follow Zipf's law, as in prose."""

import asyncio
import itertools
import os
import random
import sys
import tempfile
import time
from statistics import median

from deile._app.app import App
from deile._app.catalog import Catalog
from deile._app.runtime import Runtime
from deile_plugin_memory.store import MemoryStore

SIZES = (10_000, 100_000)
TARGET_RATIO = 3
WORDS = [f"word{rank}x" for rank in range(20_000)]
WEIGHTS = list(itertools.accumulate(1 / (rank + 1) for rank in range(len(WORDS))))


def sentence(generator: random.Random, length: int) -> str:
    return " ".join(generator.choices(WORDS, cum_weights=WEIGHTS, k=length))


async def main() -> bool:
    app = App(Runtime(Catalog((), ())), {})
    memories = MemoryStore(app.active_project)
    generator = random.Random(0)
    queries = [sentence(generator, 12) for _ in range(200)]
    saved = 0
    times = []
    async with app.runtime.cleanup:
        for size in SIZES:
            async with app.store.transaction():
                for _ in range(size - saved):
                    await memories.save("semantic", sentence(generator, 15), "a benchmark")
            saved = size
            query_times = []
            for query in queries:
                began = time.perf_counter()
                found = await memories.search(query, ["semantic"], 20)
                query_times.append(time.perf_counter() - began)
                assert len(found) == 20
            times.append(median(query_times))
            print(f"recall from {size:,} memories: {times[-1] * 1000:.1f} ms at the median")
    print(f"ratio {times[1] / times[0]:.2f} (target {TARGET_RATIO})")
    return times[1] <= TARGET_RATIO * times[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DEILE_HOME"] = folder
        os.chdir(folder)
        sys.exit(not asyncio.run(main()))
