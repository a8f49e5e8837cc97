"""A shard: the moments of one share of an input, and a sample of its rows.

The sample makes it a private file, and no model. `merge` turns all the shards into one.
"""

import re
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from streampca.core.model import Account, Recipe
from streampca.errors import Error, reading, writing
from streampca.storage import archive, model_grid
from streampca.storage.locations import locate
from streampca.storage.publish import Staged
from streampca.storage.state import Stored

FORMAT_VERSION = 1
_FIRST_MEMBER = "streampca-shard"


class Share(NamedTuple):
    number: int  # from 0
    of: int

    @classmethod
    def parsed(cls, text: str) -> "Share":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise Error(
                f"--shard is {text!r}, but should be I/N with I from 0 to N - 1, such as 0/8."
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


class Shard(NamedTuple):
    share: Share
    basis: dict[str, str]  # digests of what all the shards of one fit have in common
    recipe: Recipe
    account: Account  # of what was left out before the input was shared
    stored: Stored


class _Header(BaseModel):
    share: Share
    basis: dict[str, str]
    recipe: Recipe
    account: Account
    grid: model_grid.GridHeader | None


def is_shard(path: Path) -> bool:
    return archive.begins_with(path, _FIRST_MEMBER)


def write(shard: Shard, result: Staged) -> None:
    recipe, grid, labels = model_grid.split(shard.recipe)
    header = _Header(
        share=shard.share, basis=shard.basis, recipe=recipe, account=shard.account, grid=grid
    )
    facts, arrays = shard.stored.flattened()
    facts["header"] = header.model_dump(mode="json")
    with writing(result.target):
        archive.write(result.path, facts, {_FIRST_MEMBER: FORMAT_VERSION} | arrays | labels)


def load(location: str) -> Shard:
    with reading(f"the shard {location}", *archive.DAMAGE):
        facts, arrays = archive.read(locate(location))
        if arrays[_FIRST_MEMBER] > FORMAT_VERSION:
            raise Error(f"{location} was written by a newer streampca. Upgrade streampca.")
        header = _Header.model_validate(facts["header"])
        recipe = model_grid.joined(header.recipe, header.grid, arrays.__getitem__)
        return Shard(
            header.share, header.basis, recipe, header.account, Stored.rebuilt(facts, arrays)
        )
