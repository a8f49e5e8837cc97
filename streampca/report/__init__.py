"""Plots of a model and of its scored rows, and the HTML page that holds them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streampca.core.digest import Digest
from streampca.core.model import Model
from streampca.errors import writing
from streampca.storage.locations import open_file
from streampca.storage.publish import Staged

_STAMP = b'<meta name="generator" content="streampca">'


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path) as file:
        return _STAMP in file.read(256)


def write_report(
    result: Staged, model: Model, summary: Mapping[str, Any], digest: Digest | None
) -> None:
    from streampca.report.page import page  # Its libraries take a second to import.

    content = page(model, summary, digest).encode(errors="replace")
    with writing(result.target), open_file(result.path, "wb") as file:
        file.write(content)
