"""What each command starts from."""

from pathlib import Path

from deile.api import App, Forge, UsageError
from deile_plugin_pipeline import config
from deile_plugin_pipeline.observing.observe import Observation, observe
from deile_plugin_pipeline.policy import policy_of
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place


def in_project(app: App) -> App:
    """The run as it is in `pipeline.base_path`, where that is set."""
    if not (path := app.settings[config.FOLDER]):
        return app
    if not (folder := app.folder / Path(path).expanduser()).is_dir():
        raise UsageError(f"{config.FOLDER.key} names {folder}, which is not a folder.")
    return (
        app if folder.resolve() == app.folder else app.derive(folder=folder, settings={config.FOLDER.key: str(folder)})
    )


async def open_project(app: App) -> tuple[Forge, Board]:
    forge = await (app := in_project(app)).forge()
    return forge, await Board.open(app, forge)


async def look(app: App, place: Place) -> tuple[Forge, Board, Observation]:
    forge, board = await open_project(app)
    return forge, board, await observe(forge, board, policy_of(board.app), place)
