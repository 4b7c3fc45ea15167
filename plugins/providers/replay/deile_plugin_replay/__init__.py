"""A provider that plays a recorded or scripted conversation: `--model replay:FILE`."""

from deile.hookspecs import Price, ProviderSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_providers() -> list[ProviderSpec]:
    return [ProviderSpec("replay", "deile_plugin_replay.provider:Replay", price=Price(0, 0))]
