"""One Kafka message or line, in any known format, into calls."""

from collections.abc import Sequence

from hitproof.analyzer.errors import InputError
from hitproof.analyzer.ingest.documents import parse_json
from hitproof.analyzer.ingest.halves import read_record
from hitproof.analyzer.ingest.records import Parsed, Place, Unreadable
from hitproof.analyzer.settings import Settings


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def decode(
        self, value: bytes, place: Place, headers: Sequence[tuple[str, bytes]] = ()
    ) -> list[Parsed]:
        """Never raises for bad data. Raises UnavailableError while the registry is down."""
        try:
            document = parse_json(value)
            records = document if isinstance(document, list) else [document]
            if not all(isinstance(record, dict) for record in records):
                raise InputError("a record must be a JSON object")
            return [read_record(record, place) for record in records]
        except InputError as error:
            return [Unreadable(place, str(error))]
