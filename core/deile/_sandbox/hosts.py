"""Network addresses, and the entries of `sandbox.allowed_hosts` that match them."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from deile._contracts.errors import UsageError

LOCALHOST = "localhost"
_WEB_PORTS = (80, 443)
_HOST = re.compile(r"[a-z0-9_:][a-z0-9_.:-]{0,252}")
_HOST_PATTERN = re.compile(rf"\*|(\*\.)?{_HOST.pattern}")


@dataclass(frozen=True)
class Address:
    host: str
    """In lower case. Every loopback address is `localhost`."""
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """From `HOST:PORT` or a URL. Raises `ValueError`."""
        host, port = _split(text)
        if not _HOST.fullmatch(host):
            raise ValueError("the host name is not valid")
        return cls(host, port or (443 if text.startswith("https:") else 80))

    @property
    def rule(self) -> HostRule:
        """The entry that a user would write to allow it."""
        is_web = self.port in _WEB_PORTS and self.host != LOCALHOST
        return HostRule(self.host, None if is_web else self.port)

    @property
    def authority(self) -> str:
        return str(HostRule(self.host, self.port))


@dataclass(frozen=True)
class HostRule:
    """One entry of `sandbox.allowed_hosts`."""

    host: str
    port: int | None
    """None stands for ports 80 and 443."""

    @classmethod
    def parse(cls, text: str) -> HostRule:
        text = text.strip()
        try:
            host, port = _split(f"{LOCALHOST}:{text}" if text.isdecimal() else text)
            is_range = re.fullmatch(r"[\d.]+/\d+", text)
            if not _HOST_PATTERN.fullmatch(host) or is_range or (host == LOCALHOST and not port):
                raise ValueError
        except ValueError:
            raise UsageError(
                f"sandbox.allowed_hosts cannot hold {text!r:.80}. Write a host such as example.com or *.example.com,"
                " or a host and a port such as localhost:5432."
            ) from None
        return cls(host, port)

    def matches(self, address: Address) -> bool:
        if address.port not in ((self.port,) if self.port else _WEB_PORTS):
            return False
        return self.host == LOCALHOST if address.host == LOCALHOST else fnmatchcase(address.host, self.host)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def _split(text: str) -> tuple[str, int | None]:
    parts = urlsplit(text if "://" in text else f"//{text}")
    host = (parts.hostname or "").removesuffix(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host, parts.port
    return LOCALHOST if address.is_loopback or address.is_unspecified else host, parts.port
