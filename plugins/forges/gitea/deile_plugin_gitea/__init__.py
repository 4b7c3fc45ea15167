"""The forge for repositories on Gitea."""

from deile.hookspecs import ForgeSpec, Setting, hookimpl

DEILE_API = 1

TOKENS = ("GITEA_TOKEN",)
HOSTS = Setting(
    "forge.gitea_host", str, "", "Gitea's host names or base URLs, with commas between", variables=("DEILE_GITEA_HOST",)
)


@hookimpl
def deile_forges() -> list[ForgeSpec]:
    return [ForgeSpec("gitea", "deile_plugin_gitea.forge:GiteaForge", secrets=TOKENS, hosts=HOSTS)]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HOSTS]
