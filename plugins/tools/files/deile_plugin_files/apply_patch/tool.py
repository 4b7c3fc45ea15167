"""The apply_patch tool."""

from pydantic import AliasChoices, Field

from deile.api import Need, Read, Tool, ToolContext, ToolError, Write
from deile_plugin_files import diff
from deile_plugin_files.apply_patch.plan import Plan, original_content
from deile_plugin_files.apply_patch.transaction import FileChange, commit
from deile_plugin_files.change import LastPreview, PatchFailed
from deile_plugin_files.disk import ReadFingerprints, fingerprint
from deile_plugin_files.syntax import report_syntax_error
from deile_support.patches import AddFile, DeleteFile, UpdateFile, parse

_FORMAT = """\
*** Begin Patch
*** Update File: PATH
*** Move to: NEW_PATH (optional)
@@ optional line above the change, such as def f():
 context
-old
+new
*** Add File: PATH
+line
*** Delete File: PATH
*** End Patch"""


class ApplyPatch(Tool):
    """Edit, add, move or delete files with a patch, all or none. Give about 3 lines of context around each change, and
    start each hunk with @@. Line ends are kept for you."""

    input: str = Field(description=_FORMAT, validation_alias=AliasChoices("input", "patch"))

    def caption(self) -> str:
        try:
            return ", ".join(dict.fromkeys(section.name for section in parse(self.input)))
        except ToolError:
            return ""

    def needs(self, context: ToolContext) -> list[Need]:
        needs: list[Need] = []
        for section in parse(self.input):
            path = context.path(section.name)
            match section:
                case AddFile():
                    needs.append(Write(path))
                case DeleteFile():
                    needs.append(Write(path, deletes=True))
                    if path.is_symlink():  # Its permission is checked on its target, but its own directory changes.
                        needs.append(Write(path.parent, deletes=True))
                case UpdateFile(move_to=move_to):
                    needs += [Write(path), Read(path)]
                    if move_to:
                        needs += [Write(path, deletes=True), Write(context.path(move_to))]
        return needs

    def preview(self, context: ToolContext) -> str:
        try:
            changes = Plan(parse(self.input), context).changes
        except PatchFailed:  # The error quotes a file, and the user may not have approved reading it yet.
            return f"{self.caption()}: the patch does not apply. Approving it shows the model the nearby text."
        previewed = context.state(LastPreview)
        previewed.call = self
        previewed.before = [change.before for change in changes]
        moved = [change.moved_from for change in changes if change.after is not None]
        return "\n".join(_diff(change) for change in changes if change.after is not None or change not in moved)

    async def run(self, context: ToolContext) -> str:
        plan = Plan(parse(self.input), context)
        changes = plan.changes
        previewed = context.state(LastPreview)
        if previewed.call is self and previewed.before != [change.before for change in changes]:
            raise ToolError(
                f"No file was changed. While the user was being asked, one of these changed: {self.caption()}."
            )
        if not changes:
            return "No file was changed: they already have that content."
        commit(changes)
        fingerprints = context.state(ReadFingerprints)
        warnings = ""
        for change in changes:
            if change.after is None:
                fingerprints.pop(str(change.path), None)
            else:
                fingerprints[str(change.path)] = fingerprint(change.path)
                warnings += report_syntax_error(context, change.name, original_content(change), change.after)
        return "\n".join(filter(None, plan.summaries)) + warnings


def _diff(change: FileChange) -> str:
    if change.moved_from and change.before is None:
        return diff.unified(change.name, change.moved_from.before, change.after, old_name=change.moved_from.name)
    return diff.unified(change.name, change.before, change.after)
