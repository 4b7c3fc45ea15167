"""What the agent keeps between sessions, and learning from the ledger."""

from deile.hookspecs import CommandSpec, ObserverSpec, Setting, Tables, ToolSpec, hookimpl

DEILE_API = 1

BUDGET = Setting(
    "memory.recall_tokens", int, 500, "The most that is recalled with one message; 0 is nothing", minimum=0
)
WORKING_HOURS = Setting("memory.working_hours", float, 24.0, "How long a working note lasts", minimum=0, harmless=True)

_TABLES = """
CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL,
    layer TEXT NOT NULL,
    key TEXT NOT NULL,
    text TEXT NOT NULL,
    source TEXT NOT NULL,
    at REAL NOT NULL,
    expires REAL,
    words TEXT NOT NULL,
    UNIQUE (scope, layer, key)
);
CREATE INDEX memories_by_age ON memories (scope, layer, id);
CREATE INDEX episodes_by_source ON memories (source) WHERE layer = 'episodic';
CREATE VIRTUAL TABLE memory_words USING fts5 (
    shelf, text, content = '', tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER memory_kept AFTER INSERT ON memories BEGIN
    INSERT INTO memory_words (rowid, shelf, text) VALUES (new.id, new.layer || new.scope, new.words);
END;
CREATE TRIGGER memory_forgotten AFTER DELETE ON memories BEGIN
    INSERT INTO memory_words (memory_words, rowid, shelf, text)
        VALUES ('delete', old.id, old.layer || old.scope, old.words);
END;
CREATE TABLE memory_progress (source TEXT PRIMARY KEY, done INTEGER NOT NULL) WITHOUT ROWID;
CREATE TRIGGER episodes_erased AFTER INSERT ON ledger WHEN new.kind = 'session.erased' BEGIN
    DELETE FROM memories WHERE layer = 'episodic' AND source = 'session ' || new.session;
END;
"""
_TOOLS = {
    "remember": ("Remember", "keep a fact about this project for later sessions"),
    "recall": ("Recall", "search those facts and past sessions"),
    "remember_preference": ("RememberPreference", "for all projects"),
    "list_preferences": ("ListPreferences", "all"),
    "forget_preference": ("ForgetPreference", "one"),
}


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [BUDGET, WORKING_HOURS]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("memory", (_TABLES,))]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("memory", f"{__name__}.observer:Recollection")]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    # They touch nothing but the memory itself, so they ask no question.
    return [
        ToolSpec(name, f"{__name__}.tools:{target}", risk="read", for_workers=False, summary=summary)
        for name, (target, summary) in _TOOLS.items()
    ]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    words: dict[str, tuple[str, ...] | str] = {
        "": ("list",),
        "usage": ("status",),
        "export": ("list", "--json", "--last=0"),
    }
    words |= dict.fromkeys(("save", "restore"), "Every session is kept. Use `deile fork` and `deile rewind`.")
    return [
        CommandSpec(
            "memory",
            f"{__name__}.commands:memory",
            "Show, edit and forget what the agent remembers.",
            flags={"--memory": ()},
            words=words,
        ),
        CommandSpec("retro", f"{__name__}.retro:retro", "Learn from what went wrong lately.", words={"": ("run",)}),
    ]
