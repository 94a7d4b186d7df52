"""One run of the controller: settings, learning and the rules, for each route in turn."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Engine, select
from sqlalchemy.dialects.postgresql import insert

from hitproof.analyzer.cache.policies import first_policy
from hitproof.controller import rules
from hitproof.controller.learning.progress import Training
from hitproof.controller.rollout import gate_lifecycle
from hitproof.controller.rollout.canary_queue import RISKS
from hitproof.controller.rollout.counting import settled_horizon
from hitproof.controller.rollout.locked_route import LockedRoute
from hitproof.controller.rollout.sampling import sample_share
from hitproof.controller.rules import blockers
from hitproof.core.database import tables
from hitproof.core.routes import RouteRepository
from hitproof.core.settings import Settings

_MOST_STEPS = 3
_TENANTS_SHOWN = 50
_BOUND_MINUTES = 5


@dataclass(frozen=True, slots=True)
class RouteResult:
    """What one run of the controller made of a route."""

    route: str
    state: rules.RouteState
    transitions: list[rules.Transition]
    summary: dict[str, Any]
    learning: bool


class RolloutController:
    """Applies the settings, learning and the rules to routes, one at a time.

    With `apply_settings` off, routes keep their stored settings whatever `settings` says.
    """

    def __init__(
        self, engine: Engine, settings: Settings, *, apply_settings: bool, actor: str = "controller"
    ) -> None:
        self._engine, self._repository, self._actor = engine, RouteRepository(), actor
        self.settings, self._apply_settings = settings, apply_settings

    def names(self, among: Collection[str] | None = None) -> list[str]:
        """The routes in the order in which to look at them: the least risky first."""
        routes = tables.routes.c
        with self._engine.connect() as connection:
            rows = connection.execute(select(routes.name, routes.settings["risk"].astext)).all()
        ordered = sorted((RISKS.index(risk), name) for name, risk in rows)
        return [name for _, name in ordered if among is None or name in among]

    def run(
        self,
        among: Collection[str] | None = None,
        *,
        log_time: datetime | None = None,
        dry_run: bool = False,
    ) -> list[RouteResult]:
        horizon = settled_horizon(self._engine)
        return [
            self.run_route(name, horizon, log_time, dry_run=dry_run) for name in self.names(among)
        ]

    def run_route(
        self, name: str, horizon: int, log_time: datetime | None = None, *, dry_run: bool = False
    ) -> RouteResult:
        """The rules come before and after learning, so no fit delays a demotion or a stop."""
        with self._engine.connect() as connection:
            lock = partial(
                LockedRoute,
                connection,
                self._repository,
                name,
                actor=self._actor,
                horizon=horizon,
                log_time=log_time,
            )
            locked = lock()
            self._follow_settings(locked)
            was_promoted = locked.state.promoted
            step(locked)
            if locked.state.promoted or not was_promoted:
                if dry_run:
                    locked.rehearse(gate_lifecycle.advance)
                elif not locked.without_lock(gate_lifecycle.advance):
                    committed, locked = locked.transitions, lock()
                    locked.transitions += committed
            summary = step_and_save(locked)
            if not dry_run:
                connection.commit()
        learning = locked.route.policy.learning
        return RouteResult(name, locked.state, locked.transitions, summary, learning)

    def _follow_settings(self, locked: LockedRoute) -> None:
        policy = locked.route.policy
        wanted = policy.settings
        if self._apply_settings:
            stated = self.settings.route(locked.route.name)
            locked.replace_settings(stated.rollout)
            wanted = stated.policy
        elif not locked.route.live:  # Its embedder may be one that these settings do not describe.
            return
        new = first_policy(wanted, self.settings)
        if not self._apply_settings:
            new = replace(new, llm_model=policy.llm_model)
        if changed := new.differences(policy):
            locked.replace_policy(new, f"The policy changed: {', '.join(changed)}.")
            locked.training, locked.curves = Training(examples_since=locked.now), {}


def step(locked: LockedRoute) -> None:
    """Applies the rules until they have no further move."""
    for _ in range(_MOST_STEPS):
        change = rules.step(locked.state, locked.inputs())
        locked.apply(change)
        if change.transition is None:
            break


def step_and_save(locked: LockedRoute) -> dict[str, Any]:
    """Saves the route, with the summary that `status` shows."""
    step(locked)
    route, inputs = locked.route, locked.inputs()
    assessment = rules.reported_assessment(locked.state, inputs)
    blocker = rules.current_blocker(locked.state, inputs)
    summary = asdict(replace(assessment, tenants=assessment.tenants[:_TENANTS_SHOWN])) | {
        "assessed_at": locked.now,
        "certified": isinstance(rules.certify(inputs), rules.Proof),
        "blocker": blockers.to_json(blocker),
        "exam": locked.exam.report() if route.policy.settings.judge == "llm" else None,
        "awaits_canary": _awaits_canary(locked.state, inputs),
        "activity": asdict(locked.traffic) | {"audits": list(map(asdict, locked.audits))},
    }
    locked.save(summary=summary, sample_share=sample_share(locked))
    if assessment.judged:
        now = locked.now
        point = {
            "attempt": locked.state.attempt,
            "judged": assessment.judged,
            "false_hits": assessment.wrong,
            "upper_bound": assessment.upper_bound,
            "effective_budget": assessment.effective_budget,
        }
        time = now.replace(minute=now.minute - now.minute % _BOUND_MINUTES, second=0, microsecond=0)
        row = insert(tables.bound_history).values(route=route.name, time=time, **point)
        locked.connection.execute(
            row.on_conflict_do_update(index_elements=["route", "time"], set_=point)
        )
    return summary


def _awaits_canary(state: rules.RouteState, inputs: rules.RuleInputs) -> bool:
    unhindered = replace(inputs, may_enter_canary=True)
    return not state.promoted and rules.step(state, unhindered).state.promoted
