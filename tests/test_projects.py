"""One process can hold several projects."""

import json

from deile.testing import Say, call

BOTH = """
    import asyncio
    from pathlib import Path

    import click
    from deile.api import Agent, UserMessage, with_app

    @hookimpl
    def deile_commands():
        return [CommandSpec("both", "acme_both:both", "")]

    async def work_in(app):
        async with Agent(app, lambda event: None) as agent:
            await agent.turn(UserMessage(f"Work in {app.project.name}"))
        forge = await app.forge()
        issue = await forge.open_issue(app.project.name, "")
        return {"trusted": app.settings.trusted, "model": str(agent.model), "forge": forge.key, "issue": issue.number}

    @click.command()
    @click.argument("directories", nargs=-1)
    @with_app
    async def both(app, directories):
        apps = [app.derive(folder=Path(directory)) for directory in directories]
        app.out.result({"projects": await asyncio.gather(*map(work_in, apps))})
"""


def test_two_projects_work_at_once_each_with_its_own_settings_trust_and_forge(workspace, server, add_plugin):
    add_plugin("both", BOTH)
    first, second = workspace.home / "first", workspace.home / "second"
    settings = {
        first: {"model": {"preferred": "openai:gpt-5.4"}},
        second: {"model": {"preferred": "openai:gpt-5.4-mini"}, "permissions": {"deny": ["write_file(denied.txt)"]}},
    }
    for directory, values in settings.items():
        workspace.git("init", "--quiet", str(directory))
        (directory / ".deile").mkdir()
        (directory / ".deile/settings.json").write_text(json.dumps(values))
        writes = [call("write_file", file_path=name, content=directory.name) for name in ("a.txt", "denied.txt")]
        server.script(Say("", writes, when=f"Work in {directory.name}"), Say("Done.", when=f"Work in {directory.name}"))
    workspace.configure({"trust.project_layer_dirs": [str(first)]})

    one, other = workspace.deile("both", "--json", str(first), str(second)).result["projects"]

    assert (one["trusted"], one["model"], one["issue"]) == (True, "openai:gpt-5.4", 1)
    assert (other["trusted"], other["model"], other["issue"]) == (False, "openai:gpt-5.4-mini", 1)
    assert one["forge"] != other["forge"]
    assert {path.name: path.read_text() for path in first.glob("*.txt")} == {"a.txt": "first", "denied.txt": "first"}
    assert {path.name: path.read_text() for path in second.glob("*.txt")} == {"a.txt": "second"}
    assert sorted(charge["model"] for charge in workspace.ledger("charge")) == ["gpt-5.4"] * 2 + ["gpt-5.4-mini"] * 2
