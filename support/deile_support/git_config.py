"""Configuring git through environment variables, so that no value reaches a command line or a file."""

from collections.abc import Collection, Mapping


def git_config_variables(env: Mapping[str, str], config: Collection[tuple[str, str]]) -> dict[str, str]:
    """The variables to add to `env` so that git applies `config`, after any configuration that `env` already has.

    `config` has (key, value) pairs, because git allows a key to be given more than once.
    """
    first_index = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first_index + len(config))}
    for index, (key, value) in enumerate(config, first_index):
        variables[f"GIT_CONFIG_KEY_{index}"] = key
        variables[f"GIT_CONFIG_VALUE_{index}"] = value
    return variables
