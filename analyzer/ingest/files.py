"""A log file of any known kind, as a stream of parsed records."""

from collections.abc import Iterator
from pathlib import Path

from hitproof.analyzer.ingest.decoder import Decoder
from hitproof.analyzer.ingest.records import Parsed, Place, Unreadable
from hitproof.analyzer.ingest.streams import open_bytes, source_name
from hitproof.analyzer.sheets import scan


def read_file(path: Path, decoder: Decoder) -> Iterator[Parsed]:
    """Raises InputError only if the file cannot be opened. "-" is stdin, which may be live."""
    return (parsed for parsed, _ in read_placed(path, decoder))


def read_placed(path: Path, decoder: Decoder) -> Iterator[tuple[Parsed, Place]]:
    """As `read_file`, with where each record starts."""
    source = source_name(path)
    with open_bytes(path) as stream:
        for line, item in scan(stream, (), "prompt and response columns"):
            place = Place(source, line)
            if isinstance(item, bytes):
                yield from ((parsed, place) for parsed in decoder.decode(item, place))
            else:
                yield Unreadable(place, str(item)), place
