"""Which servers there are: the user's, and those in a trusted project's `.mcp.json`."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from deile.api import App, UsageError, read_text
from deile_plugin_mcp import ALLOWED, SERVERS

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_SECRET = re.compile("key|token|secret|password|authorization", re.IGNORECASE)
_Words = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Address(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    type: Annotated[
        Literal["", "stdio", "http", "streamable-http", "sse"], BeforeValidator(lambda kind: str(kind).lower())
    ] = ""
    command: str = ""
    args: _Words = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    tools: _Words = ("*",)
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError("it is not an object with a `command` or a `url`")
        return {key.lower(): value for key, value in data.items()}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self


@dataclass(frozen=True)
class Server:
    name: str
    address: Address = field(repr=False)
    allowed: tuple[str, ...]
    key: str
    """Changes with whatever could change its tools, and holds no secret."""

    def offers(self, tool: str) -> bool:
        """It must pass the server's own list and the user's."""
        lists = self.address.tools, self.allowed
        return all(any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in patterns) for patterns in lists)

    def name_of(self, tool: str) -> str:
        """As rules and providers can spell it."""
        return f"mcp__{self.name}__{_plain(tool)}"


def servers(app: App, complain: Callable[[str], None] | None = None) -> dict[str, Server]:
    """The user's own beats a project's of the same name. One that is written wrongly is left out, with a warning."""
    complain = complain or app.out.warn
    found, limits = {}, {_server_name(name): patterns for name, patterns in app.settings[ALLOWED].items()}
    for written, entry in (_of_project(app, complain) | app.settings[SERVERS]).items():
        name, key = _server_name(written), hashlib.sha256(repr((app.project, entry)).encode()).hexdigest()
        try:
            if not (address := Address.model_validate(entry)).disabled:
                address = Address.model_validate(_expanded(address.model_dump(), app.settings.variables("")))
                given = [value for key, value in (address.env | address.headers).items() if _SECRET.search(key)]
                app.redact.learn(word for value in given for word in value.split()[-1:] if word[0] not in "/~")
                found[name] = Server(name, address, limits.get(name, ("*",)), key)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = "".join(f"{part}: " for part in fault["loc"]) + fault["msg"].removeprefix("Value error, ")
            complain(f"The MCP server {written} is left out: {reason}.")
        except KeyError as variable:
            complain(f"The MCP server {written} is left out: the variable {variable} is not set.")
    return found


def _of_project(app: App, complain: Callable[[str], None]) -> dict[str, Any]:
    if not (path := app.project / ".mcp.json").exists():
        return {}
    if not app.settings.trusted:
        complain("Ignored the project's .mcp.json: this folder is not trusted. Run `deile trust` if it is yours.")
        return {}
    try:
        match json.loads(read_text(path).strip() or '{"mcpServers": {}}'):
            case {"mcpServers": dict(entries)}:
                return entries
        raise ValueError("it has no object `mcpServers`")
    except (RecursionError, UsageError, ValueError) as error:
        complain(f"Ignored {path}: {str(error).rstrip('.')}.")
        return {}


def _expanded(value: Any, variables: Mapping[str, str]) -> Any:
    """With `${NAME}` and `${NAME:-default}` filled in."""
    if isinstance(value, str):
        return _VARIABLE.sub(lambda use: variables[use[1]] if use[2] is None else variables.get(use[1], use[2]), value)
    if isinstance(value, dict):
        return {key: _expanded(inner, variables) for key, inner in value.items()}
    return [_expanded(inner, variables) for inner in value] if isinstance(value, tuple) else value


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _server_name(name: str) -> str:
    return re.sub("_+", "_", _plain(name.lower())).strip("_")
