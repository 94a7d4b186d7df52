"""Records that could not be read: their place and the cause, but nothing that they held."""

from collections.abc import Iterable

from sqlalchemy import Connection

from hitproof.analyzer.database.bulk import insert_rows
from hitproof.analyzer.database.tables import dead_letters
from hitproof.analyzer.ingest.records import Unreadable


def store_dead_letters(
    connection: Connection, records: Iterable[Unreadable], *, live: bool
) -> None:
    """A place counts once, however often it is read."""
    causes = {record.place: record.cause for record in records}
    rows = [place._asdict() | {"cause": causes[place], "live": live} for place in sorted(causes)]
    again = "ON CONFLICT (source, position) DO UPDATE SET cause = excluded.cause"
    insert_rows(connection, dead_letters, rows, again)
