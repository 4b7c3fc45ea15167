"""Labels go by id: Gitea ignores a name that it lacks, and lets several labels share one."""

import asyncio
from collections.abc import Collection

from deile.api import HttpError, Label, RetryLater
from deile_plugin_gitea import wire
from deile_plugin_gitea.client import Client, segment


class Labels:
    def __init__(self, client: Client, owner: str) -> None:
        self._client, self._owner, self._making = client, owner, asyncio.Lock()

    async def define(self, labels: Collection[Label]) -> tuple[list[int], list[str]]:
        """Their ids, and the names of those that had to be made."""
        async with self._making:
            known, made = _ids(await self._client.every(wire.Label, "labels")), []
            if any(label.name.lower() not in known for label in labels):
                known = await self._of_organisation() | known
            for label in labels:
                if label.name.lower() not in known:
                    fields = {"name": label.name, "color": label.colour, "description": label.description}
                    known |= _ids([(await self._client.request("POST", "labels", json=fields)).parse(wire.Label)])
                    made.append(label.name)
        return sorted({known[label.name.lower()] for label in labels}), made

    async def ids(self, names: Collection[str]) -> list[int]:
        return (await self.define([Label(name) for name in names]))[0] if names else []

    async def change(self, number: int, add: Collection[str], remove: Collection[str]) -> None:
        path = f"issues/{number}/labels"
        attached = await self._client.get(list[wire.Label], path)
        if ids := await self.ids([name for name in add if name.lower() not in _ids(attached)]):
            response = await self._client.request("POST", path, json={"labels": ids}, repeatable=True)
            attached = response.parse(list[wire.Label])
            if missing := [name for name in add if name.lower() not in _ids(attached)]:
                raise RetryLater(f"Gitea did not put the label {missing[0]} on #{number}.")
        for label in attached:
            if label.name.lower() in map(str.lower, remove):
                await self._client.request("DELETE", f"{path}/{label.id}")

    async def _of_organisation(self) -> dict[str, int]:
        try:
            return _ids(await self._client.every(wire.Label, f"{self._client.root}/orgs/{segment(self._owner)}/labels"))
        except HttpError as error:
            if error.response.status not in (403, 404):
                raise
            return {}


def _ids(labels: list[wire.Label]) -> dict[str, int]:
    """Of namesakes the oldest, so that every process picks the same."""
    return {label.name.lower(): label.id for label in sorted(labels, key=lambda label: -label.id)}
