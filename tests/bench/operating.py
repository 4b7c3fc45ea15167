"""The panel and `deile cost` on a million events against 100,000, and what telemetry adds to a step.

Both ledgers cover the same 90 days, so the larger has ten times as much in any period that a view sums.
"""

import asyncio
import os
import socket
import sqlite3
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from deile._app.app import App
from deile._app.catalog import Catalog
from deile._app.runtime import Runtime
from deile._cli.commands import CORE
from deile.testing import ModelServer, Say, Workspace, call
from deile_plugin_panel.sources import LocalSource, PaneRequest, declared_panes

sys.path.insert(0, str(Path(__file__).parents[1]))
from office import Office

SIZES = (100_000, 1_000_000)
LEDGER_TARGET = 2
STEPS = 60
STEP_TARGET = 1.10
COLLECTOR_DOWN_TARGET_S = 0.3
ROUNDS = 9


def fill(workspace: Workspace, size: int) -> None:
    """Fill the ledger to `size` records with copies of those that a few real issues left."""
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store, store:
        real, now = store.execute("SELECT * FROM ledger").fetchall(), datetime.now(UTC)

        def copies() -> Iterator[tuple]:
            for number in range(size - len(real)):
                copy, (_, _, kind, version, session, subject, data) = number // len(real), real[number % len(real)]
                at = (now - timedelta(91 - 90 * number / size)).isoformat(timespec="microseconds")
                yield at, kind, version, session and f"{session}{copy}", subject and f"{subject}{copy:05}", data

        store.executemany("INSERT INTO ledger VALUES (NULL, ?, ?, ?, ?, ?, ?)", copies())
        bodies = dict(store.execute("SELECT * FROM bodies"))
        rows = ((n + 1 + len(real), bodies.get(real[n % len(real)][0])) for n in range(size - len(real)))
        store.executemany("INSERT INTO bodies VALUES (?, ?)", (row for row in rows if row[1]))


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


async def screens(workspace: Workspace) -> dict[str, float]:
    """The time to fill each pane that needs no cluster, without the process's start, which would hide any growth."""
    os.environ.update(workspace.env)
    os.chdir(workspace.project)
    app, times = App(Runtime(Catalog((), CORE)), {}), {}
    async with app.runtime.cleanup:
        for title in (
            title for title, pane in declared_panes(app.catalog).items() if pane.words and pane.screen != "k"
        ):
            began = time.perf_counter()
            await LocalSource(app).result(PaneRequest(pane=title))
            times[title] = time.perf_counter() - began
    return times


def ledgers(root: Path) -> bool:
    offices = []
    for size in SIZES:
        with ModelServer() as server:
            office = Office(Workspace(root / str(size), server), server)
            offices.append(office)
            office.run("Add it", "Add more", "Vague export", "Stuck call")
            fill(office.workspace, size)
    rounds = [
        [asyncio.run(screens(one.workspace)) | {"cost": timed(lambda one=one: one("cost"))} for one in offices]
        for _ in range(ROUNDS)
    ]
    small, large = ({name: median(each[side][name] for each in rounds) for name in rounds[0][0]} for side in (0, 1))
    for times in (small, large):
        times["the panel, every pane"] = sum(times.values()) - times["cost"]
    for name in small:
        print(f"{name:22}{small[name] * 1000:6.0f} ms {large[name] * 1000:6.0f} ms  {large[name] / small[name]:.2f}")
    print(f"(target {LEDGER_TARGET} for the last two)")
    return all(large[name] <= LEDGER_TARGET * small[name] for name in list(small)[-2:])


class Collector(BaseHTTPRequestHandler):
    received_bytes = 0

    def do_POST(self) -> None:
        Collector.received_bytes += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments: object) -> None:
        pass


def step(root: Path, endpoint: str | None) -> float:
    """One call to a model that answers at once, and one tool call."""
    with ModelServer() as server:
        workspace, times = Workspace(Path(tempfile.mkdtemp(dir=root)), server), []
        workspace.write({f"{number}.txt": f"{number}\n" for number in range(STEPS)})
        workspace.configure({"otlp.endpoint": endpoint} if endpoint else {"plugins.disabled": ["otel"]})
        workspace.env["OTEL_BSP_SCHEDULE_DELAY"] = "500"  # So that the cost of sending falls within the steps.
        for number in range(STEPS):
            read = call("read_file", file_path=f"{number}.txt")
            server.script(Say("", [read], before=lambda: times.append(time.perf_counter())))
        server.script(Say("Done."))
        assert workspace.deile("Read them all").code == 0
        assert (workspace.deile_home / "logs/deile.jsonl").exists() == bool(endpoint)
        return (times[-1] - times[2]) / (STEPS - 3)


def telemetry(root: Path) -> bool:
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        rounds = [(step(root, None), step(root, f"http://127.0.0.1:{http.server_port}")) for _ in range(ROUNDS)]
        http.shutdown()
    without, sending = map(median, zip(*rounds, strict=True))
    assert Collector.received_bytes
    print(f"a step: {without * 1000:.1f} ms without the plugin, {sending * 1000:.1f} ms sending traces and metrics")
    print(f"ratio {sending / without:.2f} (target {STEP_TARGET})")
    return sending <= STEP_TARGET * without


def one_shot(root: Path, endpoint: str | None) -> float:
    with ModelServer() as server:
        workspace = Workspace(Path(tempfile.mkdtemp(dir=root)), server)
        workspace.configure({"otlp.endpoint": endpoint} if endpoint else {})
        server.script(Say("Hello."))
        began = time.perf_counter()
        assert workspace.deile("Say hello").code == 0
        return time.perf_counter() - began


def collector_down(root: Path) -> bool:
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing.bind(("127.0.0.1", 0))
        endpoints = [None, *(f"http://127.0.0.1:{one.getsockname()[1]}" for one in (refusing, silent))]
        rounds = [[one_shot(root, endpoint) for endpoint in endpoints] for _ in range(ROUNDS)]
    without, refused, unanswered = map(median, zip(*rounds, strict=True))
    print(f"a one-shot turn: {without:.2f} s. A collector that refuses adds {refused - without:.2f} s,", end=" ")
    print(f"and one that never answers {unanswered - without:.2f} s (target {COLLECTOR_DOWN_TARGET_S})")
    return max(refused, unanswered) - without <= COLLECTOR_DOWN_TARGET_S


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(not all([measure(Path(directory)) for measure in (telemetry, collector_down, ledgers)]))  # noqa: C419
