"""Rewrites the generated part of each page under docs/ from the code. Run it with `make docs`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from latmond.export.metrics.table import GROUPS, PREFIX
from latmond.settings.catalog import CANARY_ENTRIES, ENTRIES, Entry

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- Below this line, `make docs` writes the page from the code. -->\n"
_LLMS = "\nA `[[llms]]` table takes the keys of `[llm]`. See [LLM servers](llm-servers.md).\n"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(row) for row in (headers, *rows)]
    lines.insert(1, " | ".join("---" for _ in headers))
    return "".join(f"| {line} |\n" for line in lines)


def _metrics() -> str:
    return "".join(
        f"\n## {title}\n\n"
        + _table(
            ("Metric", "Type", "Labels", "Meaning"),
            ((f"`{PREFIX}{m.name}`", m.type, ", ".join(m.source.labels), m.help) for m in metrics),
        )
        for title, metrics in GROUPS.items()
    )


def _default(entry: Entry) -> str:
    if entry.field.is_required():
        return "required"
    if entry.field.default_factory:  # It depends on the machine.
        return "see above"
    return f"`{shown}`" if (shown := entry.show(entry.field.default)) else ""


def _settings() -> str:
    settings = _table(
        ("Key, flag and variable", "Takes", "Default", "Meaning"),
        (
            (f"`{e.key}`<br>`{e.flag}`<br>`{e.variable}`", e.kind.name, _default(e), e.description)
            for e in ENTRIES.values()
        ),
    )
    canaries = _table(
        ("Key", "Takes", "Default", "Meaning"),
        ((f"`{e.key}`", e.kind.name, _default(e), e.description) for e in CANARY_ENTRIES.values()),
    )
    return f"\n## Every setting\n\n{settings}\n## Keys of a `[[canaries]]` table\n\n{canaries}{_LLMS}"


def pages() -> dict[Path, str]:
    """What each page should hold."""
    generated = {DOCS / "metrics.md": _metrics(), DOCS / "settings.md": _settings()}
    return {
        path: path.read_text("utf-8").partition(MARK)[0] + MARK + text for path, text in generated.items()
    }


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8")
