"""The forge for repositories on GitHub."""

from deile.hookspecs import ForgeSpec, Setting, hookimpl

DEILE_API = 1

TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
HOSTS = Setting(
    "forge.github_host",
    str,
    "github.com",
    "GitHub's host names or base URLs, with commas between",
    variables=("DEILE_GITHUB_HOST",),
)


@hookimpl
def deile_forges() -> list[ForgeSpec]:
    return [ForgeSpec("github", "deile_plugin_github.forge:GitHubForge", secrets=TOKENS, hosts=HOSTS)]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HOSTS]
