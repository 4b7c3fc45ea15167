"""The commits that hold claims and saved state. Other releases read them, so their form must not change."""

import re
from dataclasses import dataclass

from deile_plugin_pipeline.mirror import Mirror

_STATE_FILE = "state"


@dataclass(frozen=True)
class Claim:
    commit: str
    tree: str
    renewed_at: float
    store_id: str
    pipeline_name: str
    key_id: str
    """Of the key that encrypted its state. Empty if it has no state."""
    lifetime_s: float | None
    """0 if its owner has released it. None if it lasts for the reader's `pipeline.reap_after_s`."""


def claim_message(store_id: str, pipeline_name: str, key_id: str, lifetime_s: float | None) -> str:
    lines = [f"{store_id} {pipeline_name}", ""]
    if key_id:
        lines.append(f"Key: {key_id}")
    if lifetime_s is not None:
        lines.append(f"Lifetime: {lifetime_s:.0f}")
    return "\n".join(lines)


async def read_claim(mirror: Mirror, commit: str) -> Claim:
    """Anyone who can push could have written the message, so every part of it is optional."""
    heading, _, trailers = (await mirror.git("log", "-1", "--format=%T %ct %s%n%b", commit)).partition("\n")
    tree, renewed_at, store_id, pipeline_name, *_ = [*heading.split(), "", ""]
    key = re.search(r"^Key: (\w+)$", trailers, re.MULTILINE)
    lifetime = re.search(r"^Lifetime: ([0-9]{1,9})$", trailers, re.MULTILINE)
    lifetime_s = float(lifetime[1]) if lifetime else None
    return Claim(commit, tree, float(renewed_at), store_id, pipeline_name, key[1] if key else "", lifetime_s)


async def write_state(mirror: Mirror, encrypted: bytes) -> str:
    """Returns a tree that holds it."""
    blob = await mirror.write_object("blob", encrypted)
    return await mirror.write_object("tree", f"100644 {_STATE_FILE}\0".encode() + bytes.fromhex(blob))


async def read_state(mirror: Mirror, commit: str) -> bytes:
    """Empty if the commit has none."""
    return (await mirror.git.attempt("cat-file", "blob", f"{commit}:{_STATE_FILE}")).stdout
