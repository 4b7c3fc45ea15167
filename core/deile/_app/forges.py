"""Which forge serves a repository: by the setting, then by the remote's host, then by the shape of the path."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from deile._contracts.errors import UsageError, unknown_name_error
from deile._settings import declared, sources

if TYPE_CHECKING:
    from deile._contracts.forge import Address
    from deile._settings.settings import Settings
    from deile._system.git import Git
    from deile.hookspecs import ForgeSpec

_URL = re.compile(r"(?:(?P<scheme>\w+)://)?(?:[^/]*@)?(?P<host>\[[\w:]+\]|[\w.-]+)(?(scheme)(?::(?P<port>\d+))?/|:/?)")
_PATH = re.compile(r"(?!.*(?:^|/)\.+(?:/|$))[\w.+-]+(/[\w.+-]+)*", re.ASCII)


async def locate(
    forges: Mapping[str, ForgeSpec], settings: Settings, git: Git, url: str | None
) -> tuple[ForgeSpec, Address | None]:
    if url:
        return _on_known_host(forges.values(), settings, url) or _refuse(forges.values(), url)
    kind = settings[declared.FORGE].lower()
    repo = settings[declared.REPO] or settings[declared.OLD_REPO]
    if kind != "auto" and kind not in forges:
        raise unknown_name_error("forge", kind, forges)
    specs = [spec for spec in forges.values() if kind in ("auto", spec.name)]
    if kind != "auto" and not specs[0].hosts:
        return specs[0], None
    if repo and _URL.match(repo):
        return _on_known_host(specs, settings, repo) or _refuse(specs, repo)
    origin = await git("config", "--default", "", "remote.origin.url")
    if found := _on_known_host(specs, settings, origin, repo):
        return found
    if repo:
        return _by_path(specs, settings, repo)
    if kind != "auto":
        return _refuse(specs, origin)
    if fallback := next((spec for spec in specs if spec.fallback), None):
        return fallback, None
    raise UsageError("No installed forge serves this repository. See `deile plugins list`.")


def _sites(spec: ForgeSpec, settings: Settings) -> list[str]:
    """The base URLs at which the user has said that this forge is."""
    if not spec.hosts:
        return []
    sites = []
    for host in re.findall(r"[^\s,]+", settings[spec.hosts]):
        site = re.fullmatch(r"(https?://)?((?:\[[\w:]+\]|[\w.-]+)(?::\d{1,5})?)((?:/[\w.~-]+)*)/*", host, re.I)
        if not site:
            raise UsageError(f"{spec.hosts.key} takes host names or base URLs, such as https://git.example.org.")
        sites.append(f"{site[1] or 'https://'}{site[2]}".lower() + site[3])
    return sites


def _on_known_host(
    specs: Iterable[ForgeSpec], settings: Settings, url: str, repo: str | None = None
) -> tuple[ForgeSpec, Address] | None:
    if not (remote := _URL.match(url)):
        return None
    over_web = (remote["scheme"] or "").lower() in ("http", "https")
    path = f"/{url[remote.end() :]}"
    for spec in specs:
        for site in _sites(spec, settings):
            parts = urlsplit(site)
            if parts.hostname != remote["host"].lower().strip("[]"):
                continue
            # Only a web URL tells apart two forges on one host: SSH has a port of its own, and no prefix.
            ports = {port for port in (parts.port, int(remote["port"] or 0)) if port not in (0, 80, 443, None)}
            same_port = not ports or parts.port == int(remote["port"] or 0)
            if not over_web or (same_port and path.startswith(f"{parts.path}/")):
                return spec, _address(spec, site, repo or path.removeprefix(f"{parts.path}/"))
    return None


def _by_path(specs: list[ForgeSpec], settings: Settings, repo: str) -> tuple[ForgeSpec, Address]:
    nested = repo.strip("/").count("/") > 1

    def likelihood(spec: ForgeSpec) -> tuple[bool, ...]:
        named = bool(spec.hosts and settings.source(spec.hosts.key))
        return spec.nested or not nested, named, bool(settings.credentials(spec.secrets).key), not spec.nested

    if not (reachable := [spec for spec in specs if _sites(spec, settings)]):
        raise UsageError(f"Say where {repo} is: set {_variables(specs)}.")
    spec = max(reachable, key=likelihood)
    return spec, _address(spec, _sites(spec, settings)[0], repo)


def _address(spec: ForgeSpec, site: str, path: str) -> Address:
    from deile._contracts.forge import Address

    path = path.strip("/").removesuffix(".git")
    if not _PATH.fullmatch(path) or not (spec.nested or path.count("/") == 1):
        raise UsageError(f"'{path}' is not the path of a repository on {spec.name}. Set forge.repo to OWNER/NAME.")
    return Address(site, path)


def _refuse(specs: Iterable[ForgeSpec], url: str) -> tuple[ForgeSpec, Address]:
    if remote := _URL.match(url):
        raise UsageError(
            f"{remote['host']} is not a known forge. To send it your token, set {_variables(specs)} to it."
        )
    raise UsageError("No repository on a forge is named. Set forge.repo to OWNER/NAME, or add the remote `origin`.")


def _variables(specs: Iterable[ForgeSpec]) -> str:
    return " or ".join(min(sources.variables_of(spec.hosts), key=len) for spec in specs if spec.hosts)
