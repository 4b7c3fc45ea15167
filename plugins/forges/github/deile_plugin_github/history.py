"""Who did what to an issue. REST has no event for an edit of the body, so GraphQL is asked for that."""

from deile.api import Happening
from deile_plugin_github import wire
from deile_plugin_github.client import Client

_EDITS = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    issueOrPullRequest(number: $number) { ... on Comment { lastEditedAt editor { login type: __typename } } }
  }
}"""


async def history(client: Client, number: int) -> list[Happening]:
    found = [told for event in await client.every(wire.Event, f"issues/{number}/events") if (told := _told(event))]
    owner, _, name = client.path.partition("/")
    edits = (await client.graphql(_EDITS, owner=owner, name=name, number=number)).item
    if edits is None:
        found.append(Happening("edited", "", (await client.get(wire.Issue, f"issues/{number}")).updated_at))
    elif edits.at:
        # GraphQL names a bot without its suffix, and a person could have that name.
        editor = edits.editor.login.removesuffix("[bot]") + ("[bot]" if edits.editor.type == "Bot" else "")
        found.append(Happening("edited", editor, edits.at))
    # Times are whole seconds, so an edit in the same second as a label may have come after it.
    return sorted(found, key=lambda told: (told.at, told.kind == "edited"))


def _told(event: wire.Event) -> Happening | None:
    actor, at = event.actor.login, event.created_at
    match event.event:
        case "labeled" if event.label:
            return Happening("labelled", actor, at, event.label.name.lower(), robot=event.actor.type == "Bot")
        case "unlabeled" if event.label:
            return Happening("unlabelled", actor, at, event.label.name.lower())
        case "assigned":  # Its actor can be whoever was assigned.
            who = event.assigner
            return Happening("assigned", who.login, at, event.assignee.login, robot=who.type == "Bot")
        case "review_requested" if event.requested_reviewer.login:
            return Happening("review_requested", event.review_requester.login, at, event.requested_reviewer.login)
        case "renamed":
            return Happening("edited", actor, at)
    return None
