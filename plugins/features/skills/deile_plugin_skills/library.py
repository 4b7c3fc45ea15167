"""Where skills come from, and which one wins."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from deile.api import App, DeileError, Shortcuts
from deile_plugin_skills import ENABLED, ORG_PATHS, PATHS
from deile_plugin_skills.documents import Document, markdown_in
from deile_plugin_skills.triggers import Triggers

BUNDLED = Path(__file__).parent / "bundled"
_DEPTH = 2


class SkillFile(Document, frozen=True):
    priority: int = 0
    triggers: Triggers = Triggers()
    disable_model_invocation: bool = False


@dataclass(frozen=True)
class Source:
    folder: Path
    fence: Path | None = None
    commands: bool = False
    """Its files are for the user to call, under their names in upper case."""


@dataclass(frozen=True)
class Skill:
    name: str
    file: SkillFile
    origin: str
    folder: Path | None = None
    """That of a SKILL.md, which may hold more files."""
    for_user: bool = True
    for_model: bool = True

    def text(self, arguments: str = "") -> str:
        body = self.file.body
        body = body.replace("$ARGUMENTS", arguments) if "$ARGUMENTS" in body else f"{body}\n\n{arguments}".rstrip()
        more = "\n\nTo read a file that this names, give it to invoke_skill as `file`." if self.folder else ""
        place = f' folder="{self.folder}"' if self.folder else ""
        return f'<skill name="{self.name}"{place}>\nThe user wants you to follow this.\n\n{body}{more}\n</skill>'


class Library(Shortcuts):
    """Each look is at the folders as they are. Only a file that has changed is read again."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._read: dict[Path, tuple[object, SkillFile]] = {}

    @staticmethod
    def of(app: App) -> "Library":
        return app.capabilities(Library)[0]

    def sources(self) -> list[Source]:
        """Weakest first."""
        app = self.app

        def under(top: Path, ours: Path, fence: Path | None) -> list[Source]:
            shared = [Source(top / name / "skills", fence) for name in (".agents", ".claude")]
            return [*shared, Source(ours / "skills", fence), Source(top / ".claude" / "commands", fence, True)]

        def listed(folders: tuple[str, ...]) -> list[Source]:
            return [Source(app.project / Path(folder).expanduser()) for folder in folders]

        return [
            *under(Path.home(), app.home, None),
            *listed(app.settings[ORG_PATHS]),
            *under(app.project, app.project / ".deile", None if app.settings.trusted else app.project),
            *listed(app.settings[PATHS]),
        ]

    def skills(self) -> dict[str, Skill]:
        return {skill.name: skill for skill in self._all()} if self.app.settings[ENABLED] else {}

    def shortcuts(self) -> Mapping[str, str]:
        return {name: skill.file.summary for name, skill in self.skills().items() if skill.for_user}

    def _all(self) -> Iterator[Skill]:
        for path, name in markdown_in(BUNDLED / "skills"):
            yield Skill(name, self._load(path, name, None), "bundled", for_user=False)
        for spec in self.app.catalog.skills.values():
            with self._sparing_the_rest():
                file = SkillFile.parse(self.app.catalog.load(spec.target), spec.name, f"The skill {spec.target}")
                yield Skill(spec.name, file.model_copy(update={"description": spec.summary}), "a plugin")
        for source in self.sources():
            for path, name in markdown_in(source.folder, _DEPTH):
                with self._sparing_the_rest():
                    file = self._load(path, name, source.fence)
                    yield Skill(
                        file.name.upper() if source.commands else file.name,
                        file,
                        str(path),
                        path.parent if path.name.lower() == "skill.md" else None,
                        for_model=not (source.commands or file.disable_model_invocation),
                    )

    def _load(self, path: Path, name: str, fence: Path | None) -> SkillFile:
        status = path.stat()
        stamp = status.st_ino, status.st_ctime_ns, status.st_size
        if path not in self._read or self._read[path][0] != stamp:
            self._read[path] = stamp, SkillFile.load(path, name, fence)
        return self._read[path][1]

    @contextmanager
    def _sparing_the_rest(self) -> Iterator[None]:
        try:
            yield
        except (DeileError, OSError) as error:
            self.app.out.warn(f"A skill is left out. {error}")


def find(skills: Mapping[str, Skill], name: str) -> Skill | None:
    """Letter case counts only where two names differ by nothing else."""
    return skills.get(name) or {key.lower(): skill for key, skill in skills.items()}.get(name.strip().lower())
