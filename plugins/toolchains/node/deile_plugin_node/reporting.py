"""Arranges for whichever runner a command starts to write a report. The scripts in preload/ do the rest."""

import json
import re
import shlex
import shutil
from pathlib import Path

from deile.api import ProjectDirectory, Reporting
from deile_plugin_node.layout import Layout, layout_if_readable
from deile_plugin_node.scripts import Step, split_steps

NODE_PROGRAM = re.compile(r"(^|[\s;&|(/'\"])(npm|npx|pnpm|yarn|corepack|node|tsx|jest|vitest|_?mocha)(\s|$|['\")])")
TASK_RUNNER = re.compile(r"(^|[\s;&|(])(make|just|task|turbo|nx|lerna|\S+\.sh|\./\S+)(\s|$)")


def arrange_reports(project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
    has_manifest = project.has("package.json")
    if not NODE_PROGRAM.search(command) and not (has_manifest and TASK_RUNNER.search(command)):
        return None

    # Copied because the sandbox may hide this plugin's files. The copy writes reports to its parent directory.
    preload = shutil.copytree(Path(__file__).parent / "preload", reports / "preload", dirs_exist_ok=True)
    option = f"--require {json.dumps(str(preload / 'index.cjs'), ensure_ascii=False)}"
    variables = {
        "NODE_OPTIONS": f"{option} {project.env.get('NODE_OPTIONS', '')}".strip(),
        # A task runner's cache would replay old output in place of the tests.
        "TURBO_FORCE": "true",
        "NX_SKIP_NX_CACHE": "true",
    }
    steps = split_steps(command)
    required = any(step.runner for step in steps)
    layout = layout_if_readable(project)
    if layout:
        steps = layout.scripts(layout.root).expand(command)
        required = any(step.runner for step in steps)
        if layout.members and layout.manager.program == "pnpm":
            variables |= {"npm_config_bail": "false", "pnpm_config_bail": "false"}
        command = _continue_after_failure(layout, command, steps, reports)
    return Reporting(_keep_preload(command, option), variables=variables, required=required)


def _continue_after_failure(layout: Layout, command: str, steps: list[Step], reports: Path) -> str:
    """In `lint && jest && mocha`, one failure would keep later tests from running. Run those too, and still fail."""
    if not all(step.is_simple for step in steps):
        return command
    runs_started = f"$(find {shlex.quote(str(reports))} -name '*.run' | wc -l)"
    fallbacks = []
    pending_steps: list[str] = []
    runners_before = 0
    follows_check = False
    for step in steps:
        if step.is_check:
            follows_check = True
            continue
        pending_steps.append(step.text)
        if step.runner:
            if follows_check or runners_before:
                # Run these steps only if the original command failed before it started this runner.
                rest = layout.with_installed_programs(" && ".join(pending_steps))
                fallbacks.append(f"[ {runs_started} -gt {runners_before} ] || {rest}")
            pending_steps = []
            runners_before += 1
    if not fallbacks:
        return command
    return f"{command} || {{ failed=$?; {'; '.join(fallbacks)}; (exit $failed); }}"


def _keep_preload(command: str, option: str) -> str:
    """Adds the preload option wherever the command sets NODE_OPTIONS itself.

    Quoted text is left alone: the preload scripts handle the commands in it when they start.
    """
    quoted_or_assignment = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\b(NODE_OPTIONS=)""")
    addition = shlex.quote(option + " ")
    return quoted_or_assignment.sub(lambda match: match[0] + addition if match[1] else match[0], command)
