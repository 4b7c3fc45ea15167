"""The forge for repositories on GitLab."""

from deile.hookspecs import ForgeSpec, Setting, hookimpl

DEILE_API = 1

TOKENS = ("GITLAB_TOKEN", "GL_TOKEN")
HOSTS = Setting(
    "forge.gitlab_host",
    str,
    "gitlab.com",
    "The host names or base URLs of GitLab servers, separated by commas",
    variables=("DEILE_GITLAB_HOST",),
)
API_VERSION = Setting(
    "forge.gitlab_api_version",
    int,
    4,
    "The version number in the URL of GitLab's API",
    minimum=1,
    variables=("DEILE_GITLAB_API_VERSION",),
)


@hookimpl
def deile_forges() -> list[ForgeSpec]:
    return [ForgeSpec("gitlab", "deile_plugin_gitlab.forge:GitLabForge", secrets=TOKENS, hosts=HOSTS, nested=True)]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HOSTS, API_VERSION]
