"""Clearing away folders that no item needs. Costs live in the ledger, so none goes with them."""

from contextlib import suppress
from pathlib import Path

from deile.api import LeaseHeld
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place


async def orphans(board: Board) -> list[Path]:
    held = await board.places()
    folders = sorted(board.folder.iterdir()) if board.folder.is_dir() else []
    return [folder for folder in folders if (place := Place.parse(folder.name)) and place not in held]


async def clear(board: Board, mirror: Mirror) -> int:
    gone = 0
    for folder in await orphans(board):
        with suppress(LeaseHeld), board.app.lease(f"item {board.repo}{Place.parse(folder.name)}", held=""):
            if folder in await orphans(board):  # A running pipeline may have taken it up since.
                await mirror.ready()
                await mirror.forget(folder.name)
                gone += 1
    return gone


async def sweep(board: Board, mirror: Mirror) -> None:
    await clear(board, mirror)
    await mirror.pack()
