"""What has been spent, read from the ledger."""

from deile.hookspecs import CapabilitySpec, CommandSpec, Pane, Setting, Tables, hookimpl

DEILE_API = 1

_WORDS: dict[str, tuple[str, ...] | str] = {
    "summary": (),
    "forecast": (),
    "session": ("--by", "session"),
    "categories": ("--by", "stage"),
    "top": ("--by", "model"),
    "export": ("--csv",),
    "estimate": "`deile model list` shows the prices, and `deile context` the size of the next request.",
    "alerts": "A warning comes at 80% of each cap. `deile model budget` shows them.",
    "budget": "Use `deile model budget`.",
}

ALARM = Setting("monitor.cost_per_hour_usd", float, 10.0, "An hour's cost that makes the monitor speak", minimum=0)

# Sums are kept as charges arrive, so that a report takes as long on a large ledger as on a small one.
_COUNTS = ("calls", "input", "output", "cached", "written", "micros", "unpriced", "estimated")
_ADD = "ON CONFLICT DO UPDATE SET " + ", ".join(f"{count} = {count} + excluded.{count}" for count in _COUNTS)
_COLUMNS = f"grouping, day, name, {', '.join(_COUNTS)}"
_TABLES = f"""
CREATE TABLE cost_sums (
    grouping TEXT NOT NULL, day TEXT NOT NULL, name TEXT NOT NULL,
    {", ".join(f"{count} INTEGER NOT NULL" for count in _COUNTS)},
    PRIMARY KEY (grouping, day, name)
) WITHOUT ROWID;
CREATE VIEW cost_parts (id, session, {_COLUMNS}) AS SELECT
    ledger.id, session, value, substr(at, 1, 10),
    coalesce(CASE value
        WHEN 'minute' THEN substr(at, 1, 16)
        WHEN 'model' THEN json_extract(data, '$.provider') || ':' || json_extract(data, '$.model')
        WHEN 'session' THEN session
        WHEN 'issue' THEN subject
        ELSE json_extract(data, '$.' || value) END, ''),
    1, json_extract(data, '$.usage.input_tokens'), json_extract(data, '$.usage.output_tokens'),
    json_extract(data, '$.usage.cached_tokens'), json_extract(data, '$.usage.cache_write_tokens'),
    coalesce(json_extract(data, '$.micros'), 0), json_extract(data, '$.micros') IS NULL,
    json_extract(data, '$.estimated')
FROM ledger CROSS JOIN json_each('["minute", "model", "provider", "session", "stage", "issue"]') WHERE kind = 'charge';
INSERT INTO cost_sums SELECT {_COLUMNS} FROM cost_parts WHERE true {_ADD};
CREATE TRIGGER cost_summed AFTER INSERT ON ledger WHEN new.kind = 'charge' BEGIN
    INSERT INTO cost_sums SELECT {_COLUMNS} FROM cost_parts WHERE id = new.id {_ADD};
END;
"""
_FIGURES = {"calls": "Calls", "input_tokens": "Tokens in", "output_tokens": "Out", "cost": "Cost"}
_PANES = (
    Pane("t", "Cost", ("cost", "--days=14"), columns={"day": "Day", **_FIGURES}, bar="priced_usd", every_s=5),
    Pane(
        "t",
        "Tokens",
        ("cost", "--days=14", "--by=model"),
        columns={"model": "Model", **_FIGURES},
        bar="input_tokens",
        every_s=5,
    ),
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [ALARM]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("cost", (_TABLES,))]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("cost rate", f"{__name__}.report:Rate", ("Watcher",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    target, summary = f"{__name__}.command:cost", "Show what has been spent."
    return [CommandSpec("cost", target, summary, flags={"--cost": ()}, words=_WORDS, panes=_PANES)]
