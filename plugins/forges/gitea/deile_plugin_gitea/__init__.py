"""The forge for repositories on Gitea."""

from deile.hookspecs import ForgeSpec, Setting, Tables, hookimpl

DEILE_API = 1

TOKENS = ("GITEA_TOKEN",)
HOSTS = Setting(
    "forge.gitea_host",
    str,
    "",
    "The host names or base URLs of Gitea servers, separated by commas",
    variables=("DEILE_GITEA_HOST",),
)

_CREATE_TABLES = """
CREATE TABLE gitea_sightings (
    id INTEGER PRIMARY KEY,
    repo TEXT NOT NULL,
    number INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    digest TEXT NOT NULL,
    UNIQUE (repo, number, updated, digest)
);
"""


@hookimpl
def deile_forges() -> list[ForgeSpec]:
    return [ForgeSpec("gitea", "deile_plugin_gitea.forge:GiteaForge", secrets=TOKENS, hosts=HOSTS)]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HOSTS]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("gitea", (_CREATE_TABLES,))]
