"""Clearing away folders that no item needs. Costs live in the ledger, so none goes with them."""

from pathlib import Path

from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place


async def orphans(board: Board) -> list[Path]:
    held = await board.places()
    folders = sorted(board.folder.iterdir()) if board.folder.is_dir() else []
    return [folder for folder in folders if (place := Place.parse(folder.name)) and place not in held]


async def sweep(board: Board, mirror: Mirror) -> None:
    for folder in await orphans(board):
        await mirror.ready()
        await mirror.forget(folder.name)
    await mirror.pack()
