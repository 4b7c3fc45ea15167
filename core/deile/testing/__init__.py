"""Helpers for testing plugins end to end, with the real command, real git and files, and a scripted model.

`pytest -p deile.testing.fixtures` provides the `server` and `workspace` fixtures.
"""

from deile.testing._script import Call, Fail, Say, answer, call
from deile.testing._server import ModelServer, Received
from deile.testing._site import Posted, Site
from deile.testing._workspace import Ran, Workspace

__all__ = ["Call", "Fail", "ModelServer", "Posted", "Ran", "Received", "Say", "Site", "Workspace", "answer", "call"]
