"""Making a worker's clone ready to run its tests. The verify plugin implements this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from deile._contracts.capabilities import Capability
from deile._contracts.errors import DeileError

if TYPE_CHECKING:
    from deile._sandbox.sandbox import Sandbox

Progress = Callable[[str], None]


class BaseUnusable(DeileError):
    """The base branch cannot be set up, or its tests cannot run. The change under test is not at fault."""


@dataclass(frozen=True)
class EnvironmentSpec:
    """Describes the dependencies and generated files that a checkout needs in order to run its tests."""

    repository: str
    """The `Forge.key` of the repository."""
    commit: str
    """The commit that the environment is built from: the checkout's HEAD or an ancestor of it."""
    _: KW_ONLY
    setup: tuple[str, ...] | None = None
    verify: tuple[str, ...] | None = None
    """`setup` and `verify` replace the detected set-up and test commands, unless they are None."""
    report: str = ""
    timeout_s: float = 1800
    """The time limit of each command."""
    url: str = ""
    """The repository's URL, from which LFS files are fetched and relative submodule URLs are resolved."""


@dataclass(frozen=True)
class PreparedCheckout:
    """What a worker's commands need in order to run the tests."""

    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()

    def apply(self, sandbox: Sandbox) -> Sandbox:
        return replace(sandbox, readable=(*sandbox.readable, *self.readable), hidden=(*sandbox.hidden, *self.hidden))


class EnvironmentProvider(Capability, ABC):
    usual_plugin = "verify"

    @abstractmethod
    def describe(self, root: Path) -> str:
        """One line that names the project's toolchains and test commands. Raises `BaseUnusable` if none can run."""

    @abstractmethod
    def prepare(
        self, folder: Path, environment: EnvironmentSpec, progress: Progress
    ) -> AbstractAsyncContextManager[PreparedCheckout]:
        """Make a clone on this machine ready to run the tests. The environment is kept until the block ends."""
