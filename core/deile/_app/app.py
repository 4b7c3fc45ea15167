"""One run of DEILE: everything that a command needs, read once and passed in."""

from __future__ import annotations

import asyncio
import copy
import os
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from uuid import uuid4

from rich.text import Text

from deile._app import environment, forges
from deile._app.catalog import Catalog
from deile._app.output import Output
from deile._app.pause import Pause
from deile._contracts.errors import DeileError, UsageError
from deile._settings import declared, sources
from deile._settings.settings import Settings
from deile._state.secrets import Redactor
from deile._state.store import Store
from deile._system import sandbox
from deile._system.files import read_text
from deile._system.git import Git
from deile._system.lease import lease
from deile._system.places import project_root
from deile.hookspecs import ForgeSpec, ProviderSpec, WorkerSpec

if TYPE_CHECKING:
    from deile._contracts.forge import Forge
    from deile._contracts.operating import Telemetry
    from deile._contracts.worker import Worker
    from deile._state.accounts import Accounts
    from deile._state.ledger import Ledger

_T = TypeVar("_T")


class App:
    """Handed to each command by `with_app`, and to forges and workers when they are made."""

    home: Path
    """DEILE_HOME."""
    folder: Path
    """Where the user is."""
    project: Path
    """The top of the repository that holds `folder`, or `folder` itself."""
    settings: Settings
    env: Mapping[str, str]
    """The environment for other programs: the user's, with what `deile env` keeps, without secrets."""

    def __init__(
        self,
        catalog: Catalog,
        flags: Mapping[str, object],
        *,
        json: bool = False,
        yes: bool = False,
        _bare: bool = False,
    ) -> None:
        self.catalog, self._bare = catalog, _bare
        self.yes = yes
        self.home = sources.deile_home(os.environ)
        self.pause = Pause(self.home)
        self._exits = AsyncExitStack()
        self._run = uuid4().hex
        self._shared: dict[type, Any] = {}
        self._services: dict[object, Any]
        self.redact = Redactor()
        self._configure(Path.cwd(), flags)
        self.out = Output(json=json, redact=self.redact)
        self.store = Store(self.home, catalog._tables)
        self._exits.push_async_callback(self.store._close)
        self._spending = self._exits.enter_context(ExitStack())

    @cached_property
    def ledger(self) -> Ledger:
        from deile._state.ledger import Ledger  # It brings in pydantic, which the REPL's prompt does not wait for.

        return Ledger(self.store, self.redact)

    @property
    def telemetry(self) -> Telemetry:
        from deile._contracts.operating import Telemetry

        if Telemetry not in self._shared:
            self._shared[Telemetry] = next(iter(self.capabilities(Telemetry)), None) or Telemetry(self)
            self._exits.push_async_callback(self._shared[Telemetry].close)
        telemetry: Telemetry = self._shared[Telemetry]
        return telemetry

    @property
    def _accounts(self) -> Accounts:
        from deile._state.accounts import Accounts

        if Accounts not in self._shared:
            self._shared[Accounts] = Accounts(self.home, self.store, self.ledger, self._spending)
        accounts: Accounts = self._shared[Accounts]
        return accounts

    def derive(self, *, folder: Path | None = None, settings: Mapping[str, object] | None = None) -> App:
        """The same run, with settings read afresh for another folder, and with `settings` on top as if flags."""
        other = copy.copy(self)
        other._configure(folder or self.folder, {**self._flags, **(settings or {})})
        other.settings._report_to(self.out.warn)
        return other

    def reload(self) -> bool:
        """Read the settings and keys again; True if any has changed. Open sessions follow from their next turn."""
        before, services = self.settings, self._services
        self._configure(self.folder, self._flags)
        self.settings._report_to(self.out.warn)
        if (before._values, before._variables) == (self.settings._values, self.settings._variables):
            self._services = services
        return self._services is not services

    def report(self, error: BaseException) -> tuple[str, int]:
        """Show why something ended. Returns the message and the exit code that it deserves."""
        if isinstance(error, asyncio.CancelledError):
            message, code = "Interrupted.", 130
        elif isinstance(error, DeileError):
            message, code = str(error), error.exit_code
        elif isinstance(error, OSError):
            message, code = f"{error.filename or 'The system refused'}: {error.strerror or error}.", 1
        else:
            message, code = (
                f"{type(error).__name__}: {error}. It is a bug in DEILE or a plugin; --debug shows where.",
                1,
            )
        if self.settings[declared.DEBUG]:
            self.out._show(self.out._stderr, "".join(traceback.format_exception(error)))
        self.out._show(self.out._stderr, Text.assemble(("error: ", "red") if code < 3 else "", message))
        return message, code

    def git(self, folder: Path | None = None) -> Git:
        return Git(folder or self.project, self.env)

    def lease(self, name: str, *, held: str) -> AbstractContextManager[None]:
        """Keep other processes from taking `name`. If one has it, raise `LeaseHeld` with the message `held`."""
        return lease(self.home, name, held=held)

    def sandbox(self, scratch: Path, writable: Iterable[Path], *, login: Path | None = None) -> sandbox.Sandbox:
        """Confinement to `writable` and the temporary folder `scratch`, as far as `sandbox.mode` asks for it.

        `login` is writable too, although it holds credentials.
        """
        mode = self.settings[declared.SANDBOX]
        backend = None if mode == "off" else sandbox.backend()
        if backend is None and mode == "on":
            raise UsageError("sandbox.mode is on, but nothing here can confine a command. Install bubblewrap.")
        if backend is None and mode == "auto":
            self.out.warn("Commands run unconfined here. Install bubblewrap, or accept it with sandbox.mode=off.")
        extra = [self.project / Path(folder).expanduser() for folder in self.settings[declared.WRITABLE]]
        extra += [login.resolve()] if login else []
        folders = tuple(folder.resolve() for folder in [*writable, *extra])
        ours = [self.home, self.settings._user_file, *self.settings._hidden(), *self._secret_files]
        programs = [spec.program for spec in self.catalog.workers.values() if spec.program]
        ours += [Path(program.login).expanduser() for program in programs if program.login]
        if self.settings._project_holds(self._secrets):
            ours.append(self.project / ".env")
        hidden = tuple(place for place in environment.off_limits(*ours) if place not in extra)
        box = sandbox.Sandbox(backend, scratch.resolve(), folders, hidden, self.settings[declared.NETWORK])
        if exposed := ", ".join(map(str, box._exposed)):
            self.out.warn(f"Commands can reach {exposed}: Landlock hides nothing in the project. Install bubblewrap.")
        return box

    async def forge(self, url: str | None = None) -> Forge:
        """The forge of this project, or of the repository at `url`, which must be on a host that the user named."""
        spec, address = await forges.locate(self.catalog.forges, self.settings, self.git(), url)
        if (spec.name, address) not in self._services:
            self._services[spec.name, address] = await self.catalog.load(spec.target).connect(self, address)
        forge: Forge = self._services[spec.name, address]
        return forge

    def capabilities(self, kind: Callable[..., _T]) -> list[_T]:
        """All that plugins offer of this subclass of `Capability`."""
        assert isinstance(kind, type)  # It is typed as a callable because it may be abstract.
        names = {base.__name__ for base in kind.__mro__}
        specs = [spec for spec in self.catalog.capabilities.values() if names.intersection(spec.protocols)]
        made = [self._service(self.catalog.load(spec.target)) for spec in specs]
        return [cast(_T, one) for one in made if isinstance(one, kind)]

    def worker(self, name: str) -> Worker:
        spec = self.catalog.worker(name)
        if not (target := self.catalog._stand_in(spec, self.settings)) and spec.program:
            raise UsageError(f"No plugin that is turned on can run {spec.name}. See `deile plugins list`.")
        worker: Worker = self.catalog.load(target or spec.target)(self, spec)
        return worker

    def _configure(self, folder: Path, flags: Mapping[str, object]) -> None:
        self.folder, self._flags = folder.resolve(), dict(flags)
        self.project = project_root(self.folder)
        self.settings = Settings(self.catalog.settings.values(), os.environ, self.project, flags, _bare=self._bare)
        self._providers = self.catalog.providers(self.settings)
        keyed: list[ProviderSpec | ForgeSpec | WorkerSpec]
        keyed = [*self._providers.values(), *self.catalog.forges.values(), *self.catalog.workers.values()]
        self._secrets = {name for spec in keyed for name in spec.secrets}
        variables = {**self.settings._user_variables, **os.environ}
        self.env = environment.without_secrets(variables, self._secrets, self.settings[declared.PASSED])
        known = {**self.settings._untrusted, **variables, **self.settings._variables}
        self._secret_files = environment.secret_files(self.settings._variables)
        self.redact.learn(environment.secret_values(known, self._secrets))
        with suppress(UsageError):  # Whoever needs the file says what is wrong with it.
            self.redact.learn(read_text(file).strip() for file in self._secret_files if not file.is_dir())
        self._services = {}

    def _service(self, make: Callable[[App], _T]) -> _T:
        """The one instance, for these settings, of something that sessions share."""
        if make not in self._services:
            self._services[make] = make(self)
        service: _T = self._services[make]
        return service
