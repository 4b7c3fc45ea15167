"""Workers do not start where nothing can confine them, until the user has chosen that."""

from deile._app.app import App
from deile._app.confinement import worker_sandbox_problem
from deile._contracts.errors import UsageError
from deile._settings import declared

_RISK = "Without a sandbox, a worker can read your files and keys, and send them anywhere."


def require_sandbox(app: App) -> None:
    if problem := worker_sandbox_problem(app.active_project):
        raise UsageError(f"{problem} {_RISK} To accept that, run `deile settings set {declared.SANDBOX.key} off`.")


async def require_sandbox_or_consent(app: App) -> None:
    """In a terminal, ask the user, and save a yes. `--yes` does not answer."""
    problem = worker_sandbox_problem(app.active_project)
    if problem and app.out.interactive and app.settings[declared.SANDBOX] == "auto":
        app.out.warn(f"{problem} {_RISK}")
        answer = await app.out.ask(f"Run workers without a sandbox, and set {declared.SANDBOX.key} to off? [y/N] ")
        if answer.lower() in ("y", "yes"):
            app.settings.save(declared.SANDBOX, "off")
            app.reload()
    require_sandbox(app)
