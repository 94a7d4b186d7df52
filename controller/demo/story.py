"""What became of each demo route, read from the controller's own records."""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection

from hitproof.controller.demo.routes import ROUTES, DemoRoute
from hitproof.controller.demo.traffic import START
from hitproof.controller.evidence import Standing
from hitproof.controller.reports.history import route_history
from hitproof.controller.reports.status import RouteStatus, route_status

_PROMOTED = ("canary", "serving")


class Ending(StrEnum):
    PROMOTED = "promoted"
    DEMOTED = "demoted"
    REFUSED = "refused"
    UNPROVEN = "unproven"


@dataclass(frozen=True, slots=True)
class Story:
    about: str
    status: RouteStatus
    ending: Ending
    why: str
    wrong: int
    judged: int
    """Of the attempt that the ending rests on."""
    promoted_at_hour: float | None = None
    demoted_at_hour: float | None = None

    def as_json(self) -> dict[str, Any]:
        told = ("about", "ending", "why", "promoted_at_hour", "demoted_at_hour")
        return self.status.as_json() | {name: getattr(self, name) for name in told}


def read_stories(connection: Connection) -> list[Story]:
    return [_story(connection, route) for route in ROUTES]


def _story(connection: Connection, route: DemoRoute) -> Story:
    status = route_status(connection, route.name)
    ending = Ending.REFUSED if status.standing == Standing.OVER else Ending.UNPROVEN
    story = Story(route.about, status, ending, status.reason, status.false_hits, status.judged)
    crossings = [
        each
        for each in route_history(connection, route.name)
        if (each["from_stage"] in _PROMOTED) != (each["to_stage"] in _PROMOTED)
    ]
    if not crossings:
        return story
    last = crossings[-1]
    story = replace(story, why=last["reason"])
    if status.stage in _PROMOTED:
        return replace(story, ending=Ending.PROMOTED, promoted_at_hour=_hour(last))
    return replace(
        story,
        ending=Ending.DEMOTED,
        wrong=last["evidence"]["wrong"],
        judged=last["evidence"]["judged"],
        promoted_at_hour=_hour(crossings[-2]),
        demoted_at_hour=_hour(last),
    )


def _hour(transition: dict[str, Any]) -> float:
    elapsed: timedelta = transition["time"] - START
    return elapsed / timedelta(hours=1)
