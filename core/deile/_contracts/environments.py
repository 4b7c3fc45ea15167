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
    from deile._system.sandbox import Sandbox

Progress = Callable[[str], None]


class BaseUnusable(DeileError):
    """The base cannot be set up, or its tests cannot run. No change is to blame."""


@dataclass(frozen=True)
class EnvironmentSpec:
    """Which environment a checkout needs."""

    repository: str
    """The `Forge.key` of the repository."""
    commit: str
    """What it is built from: the checkout's HEAD or an ancestor of it."""
    _: KW_ONLY
    setup: tuple[str, ...] | None = None
    verify: tuple[str, ...] | None = None
    """Each of these two replaces the detected commands, unless it is None."""
    report: str = ""
    timeout_s: float = 1800
    """For each command."""
    url: str = ""
    """Where LFS files are, and what the addresses of submodules are relative to."""


@dataclass(frozen=True)
class PreparedCheckout:
    """What a worker's commands need in order to run the tests."""

    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()

    def apply(self, sandbox: Sandbox) -> Sandbox:
        return replace(sandbox, readable=self.readable, hidden=tuple({*sandbox.hidden, *self.hidden}), own_home=True)


class EnvironmentProvider(Capability, ABC):
    usual_plugin = "verify"

    @abstractmethod
    def describe(self, root: Path) -> str:
        """The toolchains and test commands of the user's checkout, in a line. Raises `BaseUnusable` if none can run."""

    @abstractmethod
    def prepare(
        self, folder: Path, environment: EnvironmentSpec, progress: Progress
    ) -> AbstractAsyncContextManager[PreparedCheckout]:
        """Make a clone on this machine ready to run the tests. The environment is kept until the block ends."""
