"""Who may push. Gitea tells only admins, and even then leaves out what a team grants unit by unit."""

from pydantic import Field

from deile.api import HttpError, UsageError
from deile_plugin_gitea import wire
from deile_plugin_gitea.client import Client, segment

_ADMINISTERS = ("admin", "owner")


class _Access(wire.Reply):
    permission: str = ""
    is_owner: bool = False


class _Team(wire.Reply):
    id: int
    name: str
    permission: str = ""
    units_map: dict[str, str] = Field(default_factory=dict)

    @property
    def pushes(self) -> bool:
        return self.permission in _ADMINISTERS or self.units_map.get("repo.code") in ("write", *_ADMINISTERS)


async def assignable(client: Client, login: str) -> bool:
    """True of every writer; and in an organisation, of those whose team only triages or reads pull requests."""
    return _among(login, await client.get(list[wire.User], "assignees"))


async def may_push(client: Client, owner: str, login: str) -> bool:
    user = segment(login)
    told = await client.request("GET", f"collaborators/{user}/permission", expect=[403, 404])
    permission = told.parse(_Access).permission if told.status == 200 else None
    if permission in _ADMINISTERS:
        return True
    if not await assignable(client, login):
        return False
    teams = await client.request("GET", "teams", expect=[405])
    if teams.status == 405:  # A person's repository has none.
        return True

    organisation = segment(owner)
    standing = await client.find(_Access, f"{client.root}/users/{user}/orgs/{organisation}/permissions")
    if standing and standing.is_owner:
        return True
    joined, hidden, inside = False, list[_Team](), False
    for team in teams.parse(list[_Team]):
        if standing and team.permission == "owner":
            continue
        try:
            member = _among(login, await client.every(wire.User, f"{client.root}/teams/{team.id}/members"))
        except HttpError as error:
            if error.response.status not in (403, 404):
                raise
            hidden.append(team)
            inside = error.response.status == 403  # Those outside the organisation get 404.
        else:
            if member and team.pushes:
                return True
            joined |= member
    if inside and not await _holds(client, f"{client.root}/orgs/{organisation}/members/{user}"):
        hidden = []

    # Something makes this account assignable: it is enough that all that might have, or none, lets it push.
    if not joined and all(team.pushes for team in hidden):
        return True
    collaborator = await _holds(client, f"collaborators/{user}")
    if collaborator and permission == "write":
        return True
    if not any(team.pushes for team in hidden) and not (collaborator and permission is None):
        return False
    remedy = (
        f"Add DEILE's account to the teams {', '.join(team.name for team in hidden)}, or make" if hidden else "Make"
    )
    raise UsageError(f"Gitea does not show whether {login} may push. {remedy} that account an owner of {owner}.")


async def _holds(client: Client, path: str) -> bool:
    return (await client.request("GET", path, expect=[404])).status != 404


def _among(login: str, users: list[wire.User]) -> bool:
    return any(user.name.lower() == login.lower() for user in users)
