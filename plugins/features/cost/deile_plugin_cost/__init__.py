"""Spending reports: `deile cost`, its panel screens, and an alarm for an expensive hour."""

from deile.hookspecs import CapabilitySpec, CommandSpec, Pane, Setting, Tables, hookimpl

DEILE_API = 1

HOURLY_ALARM_USD = Setting(
    "monitor.cost_per_hour_usd", float, 10.0, "Alert when spending in one hour exceeds this amount, in USD", minimum=0
)

# The view `cost_parts` has one row for each charge and each way of grouping it. A trigger adds those rows to the
# totals in `cost_sums` as charges arrive, so a report is as fast on a large ledger as on a small one.
_COUNTS = ("calls", "input", "output", "cached", "written", "micros", "unpriced", "estimated")
_ADD_TO_TOTALS = "ON CONFLICT DO UPDATE SET " + ", ".join(f"{count} = {count} + excluded.{count}" for count in _COUNTS)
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
INSERT INTO cost_sums SELECT {_COLUMNS} FROM cost_parts WHERE true {_ADD_TO_TOTALS};
CREATE TRIGGER cost_summed AFTER INSERT ON ledger WHEN new.kind = 'charge' BEGIN
    INSERT INTO cost_sums SELECT {_COLUMNS} FROM cost_parts WHERE id = new.id {_ADD_TO_TOTALS};
END;
"""
_PANE_COLUMNS = {"calls": "Calls", "input_tokens": "Tokens in", "output_tokens": "Out", "cost": "Cost"}
_PANES = (
    Pane(
        screen="t",
        title="Cost",
        words=("cost", "--days=14"),
        columns={"day": "Day", **_PANE_COLUMNS},
        bar="priced_usd",
        every_s=5,
    ),
    Pane(
        screen="t",
        title="Tokens",
        words=("cost", "--days=14", "--by=model"),
        columns={"model": "Model", **_PANE_COLUMNS},
        bar="input_tokens",
        every_s=5,
    ),
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HOURLY_ALARM_USD]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("cost", (_TABLES,))]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("cost rate", f"{__name__}.watcher:CostWatcher", ("Watcher",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    summary = "Show spending on models."
    return [
        CommandSpec(
            "cost",
            f"{__name__}.command:cost",
            summary,
            flags={"--cost": ()},
            panes=_PANES,
            section="operations",
            position=2,
        )
    ]
