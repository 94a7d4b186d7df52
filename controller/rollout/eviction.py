"""An operator's removal of one entry."""

from sqlalchemy import Engine

from hitproof.analyzer.freshness import Selection, invalidate
from hitproof.analyzer.routes import RouteBook
from hitproof.controller.rollout.dossier import Dossier
from hitproof.controller.rules.state import change


def evict(engine: Engine, route: str, entry: str, actor: str) -> None:
    """Invalidates it, and says in the route's history who did."""
    if not invalidate(engine, Selection(route=route, call_id=entry)):
        return
    with engine.begin() as connection:
        dossier = Dossier(connection, RouteBook(), route, actor=actor)
        dossier.apply(change(dossier.state, dossier.state, f"The entry {entry!r} is evicted."))
