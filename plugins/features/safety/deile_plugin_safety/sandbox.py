"""`deile sandbox`."""

import os
from contextlib import AsyncExitStack
from dataclasses import asdict

import click
from rich.text import Text

from deile.api import App, with_app
from deile.internal import HostRule, core_settings, record_seatbelt_probe, require_person, sandbox_support, save_setting
from deile_plugin_safety.probes import ORDINARY_VARIABLE, SECRET_VARIABLE, Check, Probes


@click.group()
def sandbox() -> None:
    """Test the sandbox that confines commands, or let commands reach a host."""


@sandbox.command()
@with_app
async def status(app: App) -> int:
    """Test what a command can do inside the sandbox. Exits 1 if any result is not the expected one."""
    app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    support = sandbox_support(app.home)
    is_off = app.settings[core_settings.SANDBOX] == "off"
    try_seatbelt = not is_off and (support.needs_probe or support.backend == "seatbelt")
    os.environ.update(dict.fromkeys((SECRET_VARIABLE, ORDINARY_VARIABLE), "1"))
    async with AsyncExitStack() as exits:
        settings = {core_settings.SANDBOX.key: "off"} if try_seatbelt else {}
        probes = Probes(app.derive(settings=settings), exits, try_seatbelt=try_seatbelt)
        checks = await probes.run()
    passed = all(check.can == check.expected for check in checks)
    backend = probes.sandbox.backend
    confined = f"Confined by {backend}" if backend else "Not confined"
    lines: list[str | Text] = [f"{confined}, a command", *_lines(checks, "command")]
    lines += ["A pipeline worker", *_lines(checks, "worker")]
    if try_seatbelt:
        record_seatbelt_probe(app.home, passed=passed)
        lines.append("DEILE will use Seatbelt." if passed else "Seatbelt failed this test, so DEILE will not use it.")
    elif support.remedy and not is_off:
        lines.append(Text(support.remedy, "yellow"))
    result = {"backend": backend, "remedy": support.remedy, "checks": [asdict(check) for check in checks]}
    app.out.result({"status": "done" if passed else "failed", **result}, *lines)
    return int(not passed)


def _lines(checks: list[Check], subject: str) -> list[Text]:
    return [
        Text.assemble(
            ("  ✓ ", "green") if check.can == check.expected else ("  ✗ ", "red"),
            f"{'can' if check.can else 'cannot'} {check.action}",
        )
        for check in checks
        if check.subject == subject
    ]


@sandbox.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
@with_app
async def allow(app: App, hosts: tuple[str, ...]) -> None:
    """Add hosts to sandbox.allowed_hosts, such as example.com, '*.example.com' or localhost:5432."""
    require_person()
    setting = core_settings.ALLOWED_HOSTS
    added = [str(HostRule.parse(host)) for host in hosts]
    saved = tuple(dict.fromkeys([*app.settings.saved(setting), *added]))
    save_setting(app, setting, saved)
    if app.settings[core_settings.NETWORK] is False:
        app.out.warn(f"{setting.key} has no effect while {core_settings.NETWORK.key} is false.")
    app.out.result({"key": setting.key, "value": saved}, f"Commands, workers and tests may reach {', '.join(added)}.")
