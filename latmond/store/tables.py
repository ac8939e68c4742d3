"""The queries. Each row holds its record as JSON, beside the columns that find it."""

import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from latmond.core.text import describe
from latmond.model.records import (
    MAX_BASELINES,
    MAX_INCIDENTS,
    BaselineCommand,
    BaselineRecord,
    Heartbeat,
    Incident,
    LeakRecord,
    Pause,
)
from latmond.store.database import FILE_NAME, keep_copy
from latmond.store.rows import check, decode, encode, escaped

_MAX_REQUESTS = 100
RECORDS: dict[str, type] = {
    "incidents": Incident,
    "baselines": BaselineRecord,
    "leaks": LeakRecord,
    "heartbeat": Heartbeat,
    "requests": BaselineCommand,
    "pauses": Pause,
}


class Tables:
    """Writes belong in a transaction. A read leaves out each row that it cannot use, and notes it."""

    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self.db, self._folder = db, folder
        self.unreadable: dict[tuple[str, int], str] = {}
        """Why each row could not be read, by its table and rowid."""

    def _rows(self, table: str, clauses: str = "", *arguments: object) -> Iterator[tuple[int, Any]]:
        # As bytes, since text that is not UTF-8 would fail the whole query.
        query = f"SELECT rowid, CAST(record AS BLOB) FROM {table} {clauses}"
        for rowid, stored in self.db.execute(query, arguments):
            try:
                record: object = decode(
                    RECORDS[table], zlib.decompress(stored) if table == "leaks" else stored
                )
                check(record)
            except (ValueError, zlib.error) as error:
                self.unreadable[table, rowid] = describe(error)
            else:
                yield rowid, record

    def _select(self, table: str, clauses: str = "", *arguments: object) -> list[Any]:
        return [record for _, record in self._rows(table, clauses, *arguments)]

    def _trim(self, table: str, limit: int, where: str = "", *arguments: object) -> None:
        """Keep the newest rows by rowid, the order of writing, since a wall clock can have been set back."""
        older = f"SELECT rowid FROM {table} {where} ORDER BY rowid DESC LIMIT -1 OFFSET {limit}"
        self.db.execute(f"DELETE FROM {table} WHERE rowid IN ({older})", arguments)

    def unreadable_report(self) -> str:
        counts = Counter(table for table, _ in self.unreadable)
        reasons = {table: why for (table, _), why in self.unreadable.items()}
        rows = ", ".join(f"{count} in {table} ({reasons[table]})" for table, count in counts.items())
        return f"{self._folder / FILE_NAME} has records that cannot be read, which are left out: {rows}"

    def set_aside(self, tables: Iterable[str]) -> str | None:
        """Leave these tables' unreadable rows in a copy of the file, where no write can replace them.

        It comes first in its transaction, and returns what to tell the owner.
        """
        self.unreadable.clear()
        for table in tables:
            for _ in self._rows(table):
                pass
        if not self.unreadable:
            return None
        report = f"{self.unreadable_report()}. They are kept in {keep_copy(self._folder).name}"
        for table, rowid in self.unreadable:
            self.db.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
        self.unreadable.clear()
        return report

    def incidents(self) -> Iterator[Incident]:
        """Newest first."""
        return (record for _, record in self._rows("incidents", "ORDER BY started DESC, rowid DESC"))

    def put_incidents(self, incidents: Iterable[Incident]) -> None:
        kinds = set()
        for incident in incidents:
            row = incident.kind, escaped(incident.subject), incident.started, encode(incident)
            self.db.execute("REPLACE INTO incidents VALUES (?, ?, ?, ?)", row)
            kinds.add(incident.kind)
        for kind in kinds:
            self._trim("incidents", MAX_INCIDENTS, "WHERE kind = ?", kind)

    def baselines(self) -> list[BaselineRecord]:
        """The one used longest ago first."""
        return self._select("baselines", "ORDER BY updated")

    def put_baselines(self, records: Iterable[BaselineRecord]) -> None:
        rows = [(encode(record.conditions), record.updated, encode(record)) for record in records]
        self.db.executemany("REPLACE INTO baselines VALUES (?, ?, ?)", rows)
        self._trim("baselines", MAX_BASELINES)

    def apply_command(self, command: BaselineCommand) -> None:
        """Change the stored baselines, and store the command for a daemon that has them in memory."""
        for record in self.baselines():
            if command.covers(record.conditions):
                self.db.execute("DELETE FROM baselines WHERE conditions = ?", (encode(record.conditions),))
                if command.action == "accept":
                    self.put_baselines([replace(record, reference=None, regressed=False)])
        # Numbered by the clock, so that those in a new file follow the last that the daemon saw in the old.
        self.db.execute(
            "INSERT INTO requests SELECT max(?, coalesce(max(id), 0) + 1), ? FROM requests",
            (time.time_ns(), encode(command)),
        )
        self._trim("requests", _MAX_REQUESTS)

    def requests(self, after: int) -> dict[int, BaselineCommand]:
        return dict(self._rows("requests", "WHERE id > ? ORDER BY id", after))

    def leaks(self, boot: str | None) -> list[LeakRecord]:
        """Without a boot id, only a process that still lives can show that there was no reboot."""
        return [record for record in self._select("leaks", "WHERE boot IS ?", boot) if boot or record.owners]

    def put_leaks(self, boot: str | None, records: Iterable[LeakRecord]) -> None:
        self.db.execute("DELETE FROM leaks")
        rows = ((boot, zlib.compress(encode(record).encode(), 1)) for record in records)
        self.db.executemany("INSERT INTO leaks VALUES (?, ?)", rows)

    def heartbeat(self) -> Heartbeat | None:
        return next(iter(self._select("heartbeat")), None)

    def put_heartbeat(self, heartbeat: Heartbeat) -> None:
        self.db.execute("REPLACE INTO heartbeat (rowid, record) VALUES (1, ?)", (encode(heartbeat),))

    def pauses(self) -> list[Pause]:
        return self._select("pauses")

    def pause(self) -> Pause | None:
        """The pause that ends last, even if it has ended."""
        return max(self.pauses(), key=lambda pause: pause.until, default=None)

    def put_pause(self, pause: Pause, now: float) -> None:
        self.db.execute(
            "REPLACE INTO pauses VALUES (?, ?, ?)", (escaped(pause.holder), pause.until, encode(pause))
        )
        self.db.execute("DELETE FROM pauses WHERE until <= ?", (now,))
