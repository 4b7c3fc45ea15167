"""Where prices come from, and what a model without one costs. No test here depends on what a model costs today."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from deile.api import Usage
from deile.testing import Say, call

OWN_PRICES = """
    import click
    from deile.api import Models, with_app

    @hookimpl
    def deile_commands():
        return [CommandSpec("declared", "acme_prices:declared", "")]

    @click.command()
    @with_app
    async def declared(app):
        specs = [spec for spec in Models(app).providers.values() if spec.price_source]
        rows = [(spec.name, spec.price_source, model.id, bool(model.price)) for spec in specs for model in spec.models]
        app.out.result({"rows": rows})
"""


def published(source, model, hour=12, **tokens):
    """The cost in dollars, by the package's own arithmetic. None if it does not know the model."""
    moment = datetime.now(UTC).replace(hour=hour, minute=30)
    try:
        usage = genai_prices.Usage(**tokens)
        return float(
            genai_prices.calc_price(usage, model, provider_id=source, genai_request_timestamp=moment).total_price
        )
    except LookupError:
        return None


def dearest(source, **tokens):
    models = get_snapshot().find_provider(None, source, None).models
    return max(published(source, model.id, **tokens) or 0 for model in models)


def listed(workspace):
    return {row["model"]: row for row in workspace.deile("model", "list", "--json").result["models"]}


def test_each_listed_model_has_the_packages_price_at_its_dearest_hour_or_else_one_of_ours(workspace, add_plugin):
    add_plugin("prices", OWN_PRICES)
    shown = listed(workspace)
    for provider, source, model, has_own_price in workspace.deile("declared", "--json").result["rows"]:
        costs = [published(source, model, hour, input_tokens=1000, output_tokens=100) for hour in range(24)]
        assert has_own_price == (None in costs), f"{model} must have a price of ours only if genai-prices has none."
        if not has_own_price:
            price = shown[f"{provider}:{model}"]["price"]
            assert (model, (price["input"] * 1000 + price["output"] * 100) / 1e6) == (model, pytest.approx(max(costs)))


@pytest.mark.parametrize(("model", "input_tokens"), [("gpt-4o-2024-08-06", 9000), ("gpt-5.5", 300_000)])
def test_aliases_cache_reads_and_long_prompts_cost_what_the_package_says(workspace, server, model, input_tokens):
    server.script(Say("Hi.", usage=Usage(input_tokens, 100, 4000), repeat=True))
    wanted = published("openai", model, input_tokens=input_tokens, output_tokens=100, cache_read_tokens=4000)
    costs = [workspace.deile("--json", "--model", f"openai:{model}", "Say hi").result["cost_usd"] for _ in range(2)]

    assert costs == [pytest.approx(wanted, abs=1e-6)] * 2  # The second is from the file of earlier answers.


def test_the_users_price_wins(workspace, server):
    workspace.configure({"model.catalog": {"openai:gpt-5.5": {"input": 7, "output": 11}}})
    server.script(Say("Hi.", usage=Usage(1000, 100)))

    assert workspace.deile("--json", "--model", "openai:gpt-5.5", "Say hi").result["cost_usd"] == 0.0081


def test_the_package_is_imported_only_for_a_price_that_is_not_on_file(workspace):
    def imports_it(*arguments):
        command = [sys.executable, "-P", "-X", "importtime", "-m", "deile", *arguments]
        ran = subprocess.run(command, cwd=workspace.project, env=workspace.env, capture_output=True, check=True)
        return b"genai_prices" in ran.stderr

    assert not imports_it("--version")
    workspace.deile("model", "current")
    assert not imports_it("model", "list")


@pytest.mark.parametrize("change", [{"version": "0.0.1"}, {"expires_on": "2020-01-01"}, {"models": "damaged"}])
def test_prices_on_file_are_dropped_after_an_upgrade_a_price_change_or_damage(workspace, change):
    before = listed(workspace)
    file = workspace.deile_home / "prices.json"
    stale = json.loads(file.read_text())
    stale["models"]["openai:gpt-5.5"]["price"]["input"] = 0.001
    file.write_text(json.dumps(stale | change))

    assert listed(workspace) == before


@pytest.mark.parametrize("provider", ["openai", "lab"])
def test_a_model_without_a_price_is_counted_at_the_highest_and_stops_at_the_default_cap(workspace, server, provider):
    """`lab` is a provider with no known price at all."""
    workspace.env["LAB_KEY"] = "a-key-of-the-lab"
    workspace.configure({"openai.endpoints": {"lab": {"url": f"{server.url}/v1", "key_variable": "LAB_KEY"}}})
    workspace.configure({"loop_guard.disabled": True})
    server.script(Say("", [call("list_files")], usage=Usage(500, 4000), repeat=True))
    ran = workspace.deile("--model", f"{provider}:house-model", "Go on for ever")

    assert (ran.code, "budget.session_usd" in ran.stderr) == (3, True)
    assert ran.stderr.count(f'{{"{provider}:house-model":') == 1
    output_tokens = sum(request.billed.output_tokens for request in server.requests)
    at_worst = output_tokens * dearest("openai", input_tokens=0, output_tokens=1000) / 1000
    assert 0 < at_worst <= sum(charge["micros"] for charge in workspace.ledger("charge")) / 1e6 <= 10


@pytest.mark.parametrize(
    ("endpoint", "catalog", "cost_usd"),
    [
        ({}, {}, 0),
        ({"key_variable": "OPENAI_API_KEY", "free": True}, {}, 0),
        ({"free": False}, {"lab:m": {"input": 0, "output": 0}}, 0),
        ({"free": False}, {"lab:a": {"input": 1, "output": 9}, "lab:b": {"input": 3, "output": 4}}, 0.0039),
    ],
    ids=["local", "a free provider", "a free model", "the highest of the user's prices"],
)
def test_what_a_named_endpoints_model_costs(workspace, server, endpoint, catalog, cost_usd):
    endpoints = {"lab": {"url": f"{server.url}/v1", **endpoint}}
    workspace.configure({"openai.endpoints": endpoints, "model.catalog": catalog})
    server.script(Say("Hi.", usage=Usage(1000, 100)))
    ran = workspace.deile("--json", "--model", "lab:m", "Say hi")

    assert (ran.result["cost_usd"], "is unknown" in ran.stdout) == (cost_usd, cost_usd > 0)


def test_a_reported_cost_replaces_the_assumed_price(workspace, server):
    workspace.env |= {"OPENROUTER_API_KEY": "x", "OPENROUTER_BASE_URL": f"{server.url}/v1"}
    server.script(*[Say("", [call("list_files")], cost_usd=5)] * 3, Say("Done."))
    ran = workspace.deile("--json", "--model", "openrouter:acme/unlisted", "Go on for ever")

    assert (ran.code, ran.result["cost_usd"], "(budget.session_usd): $10.00 is spent" in ran.stderr) == (3, 10, True)
