"""The forge for repositories on GitHub."""

from deile.hookspecs import ForgeSpec, Setting, hookimpl

DEILE_API = 1

TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
APP_ID = "GITHUB_APP_ID"
APP_KEYS = ("GITHUB_APP_PRIVATE_KEY", "GITHUB_APP_PRIVATE_KEY_PATH")
INSTALLATION = "GITHUB_APP_INSTALLATION_ID"
HOSTS = Setting(
    "forge.github_host",
    str,
    "github.com",
    "The host names or base URLs of GitHub servers, separated by commas",
    variables=("DEILE_GITHUB_HOST",),
)
API_PREFIX = Setting(
    "forge.github_api_prefix",
    str,
    "api",
    "The path of the REST API on GitHub Enterprise Server; `api` means the default, /api/v3",
    variables=("DEILE_GITHUB_API_PREFIX",),
)


@hookimpl
def deile_forges() -> list[ForgeSpec]:
    secrets = (*TOKENS, APP_ID, *APP_KEYS, INSTALLATION)
    return [ForgeSpec("github", "deile_plugin_github.forge:GitHubForge", secrets=secrets, hosts=HOSTS)]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HOSTS, API_PREFIX]
