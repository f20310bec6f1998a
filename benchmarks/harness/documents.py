"""Writes a section's figures into docs/performance.md and the README, and leaves all else."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from harness.report import Headline, Report


class Documents:
    def __init__(self, root: Path) -> None:
        self.page = root / "docs" / "performance.md"
        self.readme = root / "README.md"

    def require_places(self, sections: Sequence[str]) -> None:
        """Fail now rather than after minutes of measuring."""
        _split(self.readme, "headlines")
        for name in ("machine", *sections):
            _split(self.page, name)

    def write_machine(self, machine: str) -> None:
        _replace(self.page, "machine", machine)

    def write(self, section: str, report: Report, machine: str) -> None:
        """A section from another machine than the rest of the page says so."""
        is_the_pages = _split(self.page, "machine")[1].strip() == machine.strip()
        note = "" if is_the_pages else f"\n{machine}"
        _replace(self.page, section, report.markdown(goals=False) + note)
        self._write_headlines(section, report.headlines)

    def _write_headlines(self, section: str, headlines: Sequence[Headline]) -> None:
        # A comment between two rows would end the table, so each row carries its section's name.
        tag = f"<!-- {section} -->"
        rows = _split(self.readme, "headlines")[1].strip().splitlines()
        place = next((index for index, row in enumerate(rows) if tag in row), len(rows))
        rows = [row for row in rows if tag not in row]
        cells = (headline.cells() for headline in headlines)
        rows[place:place] = [f"| {case} {tag} | {' | '.join(rest)} |" for case, *rest in cells]
        _replace(self.readme, "headlines", "\n".join(rows) + "\n")


def _split(path: Path, name: str) -> tuple[str, str, str]:
    """The text up to the end of the opening marker, between the markers, and from the closing."""
    before, opening, rest = path.read_text().partition(f"\n<!-- {name} -->\n")
    between, closing, after = rest.partition(f"<!-- end of {name} -->\n")
    if not closing:
        raise SystemExit(f"{path} needs the lines <!-- {name} --> and <!-- end of {name} -->.")
    return before + opening, between, closing + after


def _replace(path: Path, name: str, text: str) -> None:
    before, _, after = _split(path, name)
    path.write_text(f"{before}\n{text}\n{after}")
