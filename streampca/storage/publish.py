"""Replacing a result whole or not at all.

Each result is built in a hidden folder beside its place, which holds the `new`
result and, for the moment between two renames, the `old` one.
"""

import glob
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

from streampca.errors import Error, writing
from streampca.storage import publish_remote
from streampca.storage.locations import is_remote, locate, real_names
from streampca.storage.staging import Busy, Stage, staging


@dataclass(frozen=True)
class Staged:
    """A result under construction at `path`, which `publish` moves to `target`."""

    target: Path
    stage: Stage
    is_ours: Callable[[Path], bool]

    @property
    def path(self) -> Path:
        return self.stage.folder / "new"

    def check_replaceable(self) -> None:
        target = self.target
        empty = target.is_dir() and not any(target.iterdir())
        if target.exists() and not empty and not self.is_ours(target):
            raise Error(
                f"{target} exists and holds something that streampca did not write, so it will "
                "not be replaced. Move it away, or choose another path."
            )

    def publish(self) -> None:
        with writing(self.target):
            self.check_replaceable()
            if is_remote(self.target):
                publish_remote.publish(self.stage, self.target)
                return
            self.stage.close(keep=False)
            if self.target.is_dir():  # Only a file can be replaced in one step.
                self.target.rename(self.path.with_name("old"))
            self.path.replace(self.target)


@contextmanager
def staged(location: str | Path, is_ours: Callable[[Path], bool]) -> Iterator[Staged]:
    """Claim `location` for this run. What is neither published nor marked is discarded."""
    target = locate(location, follow_links=True)
    mend = partial(publish_remote.finish if is_remote(target) else _restore, target=target)
    with ExitStack() as stack:
        try:
            folder = staging(target.parent, f".{target.name}.streampca-", target, mend, alone=True)
            result = Staged(target, stack.enter_context(folder), is_ours)
        except Busy:
            raise Error(
                f"Another run is writing {target}. Wait for it to end, or choose another path."
            ) from None
        with writing(location):
            result.check_replaceable()
        yield result


def check_apart(targets: Iterable[str | None], inputs: Iterable[str | Path]) -> None:
    """Refuse results that would replace an input or each other, or be read as input next time."""
    taken = list(real_names(inputs))
    for location in filter(None, targets):
        target = str(locate(location, follow_links=True))
        for other in taken:
            nested = f"{target}/".startswith(f"{other}/") or other.startswith(f"{target}/")
            if nested or (glob.has_magic(other) and PurePath(target).match(other)):
                raise Error(
                    f"{location} overlaps {other}, which this job also reads or writes. "
                    "Choose a separate path for each result, outside the input."
                )
        taken.append(target)


def _restore(folder: Path, target: Path) -> None:
    """Put back a result that was left between renames."""
    if (folder / "old").exists() and (folder / "new").exists() and not target.exists():
        (folder / "old").rename(target)
