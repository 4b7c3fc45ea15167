"""The files of a CI job, filled in from the templates beside this module."""

import json
import string
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from deile.api import UsageError
from deile_plugin_pipeline.ci_job.job import CiJob
from deile_support.ci_files import OWN_JOB

GITLAB_MAIN_FILE = ".gitlab-ci.yml"
GITLAB_JOB_FILE = f".gitlab/{OWN_JOB}.yml"
GITLAB_INCLUDE = f"include:\n  - local: {GITLAB_JOB_FILE}\n"

# For CI that runs on GitHub Actions, `check_suite` does not fire and `workflow_run` does.
_GITHUB_CHECK_EVENTS = """\
workflow_run: # The end of CI on GitHub Actions. The next two events are for other CI services.
    workflows: ["**"]
    branches: ["auto/**"]
    types: [completed]
  check_suite:
    types: [completed]
  status:"""
_GITHUB_CHECK_CONDITIONS = f"""\
|| (github.event.workflow_run.head_repository.full_name == github.repository
      && !contains(github.event.workflow_run.path, '{OWN_JOB}'))
      || startsWith(github.event.check_suite.head_branch, 'auto/')
      || (github.event_name == 'status' && github.event.state != 'pending' && github.event.context != 'deile/proof'
      && contains(join(github.event.branches.*.name), 'auto/'))"""
# Gitea names neither the branch nor the repository of a pull request's run, but it does say who pushed.
_GITEA_CHECK_EVENTS = f"""\
workflow_run:
    workflows: ["**", "!{OWN_JOB}*"]
    types: [completed]"""
_GITEA_CHECK_CONDITIONS = f"""\
|| (github.event.workflow_run.actor.login == (vars.DEILE_BOT || %{{bot}})
      && !contains(github.event.workflow_run.path, '{OWN_JOB}'))"""


class _Template(string.Template):
    delimiter = "%"  # The files are full of dollar signs.


def job_files(job: CiJob, project: Path) -> dict[str, str]:
    """The content of each file, by its path in the project."""
    if any("$" in value for value in (job.bot, job.default_branch, *job.variables.values())):
        raise UsageError("CI would expand the `$` in the name of the branch, the bot, the model or an address.")
    if job.kind == "gitlab":
        return {GITLAB_JOB_FILE: _for_gitlab(job), GITLAB_MAIN_FILE: GITLAB_INCLUDE}
    # Gitea reads only the first of these directories that exists, so a new one would turn the project's CI off.
    has_only_github = (project / ".github/workflows").is_dir() and not (project / ".gitea/workflows").is_dir()
    directory = ".github" if job.kind == "github" or has_only_github else ".gitea"
    return {f"{directory}/workflows/{OWN_JOB}.yml": _for_actions(job)}


def _for_actions(job: CiJob) -> str:
    is_github = job.kind == "github"
    bot = _expression_string(job.bot)
    cache_condition = f"github.ref == {_expression_string(f'refs/heads/{job.default_branch}')}"
    if not is_github:  # A Gitea runner has one cache for all branches.
        cache_condition += " && vars.DEILE_CACHE == 'true'"
    return _template("actions.yml").substitute(
        bot=bot,
        runner="ubuntu-24.04" if is_github else "ubuntu-latest",
        token="GITHUB_TOKEN" if is_github else "GITEA_TOKEN",
        check_events=_GITHUB_CHECK_EVENTS if is_github else _GITEA_CHECK_EVENTS,
        check_conditions=_Template(_GITHUB_CHECK_CONDITIONS if is_github else _GITEA_CHECK_CONDITIONS).substitute(
            bot=bot
        ),
        cache_condition=cache_condition,
        source=json.dumps(job.source) if job.source else "${{ secrets.DEILE_SOURCE || vars.DEILE_SOURCE }}",
        variables=_mapping(job.variables, indent=6),
        secrets=f"\n{' ' * 10}".join(f"{name}: ${{{{ secrets.{name} }}}}" for name in job.secrets),
    )


def _for_gitlab(job: CiJob) -> str:
    source = {"DEILE_SOURCE": job.source} if job.source else {}
    return _template("gitlab.yml").substitute(
        bot=json.dumps(job.bot), variables=_mapping({**source, **job.variables}, indent=4)
    )


def _template(name: str) -> _Template:
    return _Template(files(__package__).joinpath(name).read_text("utf-8"))


def _mapping(values: Mapping[str, str], indent: int) -> str:
    """YAML whose first line the template indents. A JSON string is also a YAML string."""
    return f"\n{' ' * indent}".join(f"{name}: {json.dumps(value)}" for name, value in values.items())


def _expression_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
