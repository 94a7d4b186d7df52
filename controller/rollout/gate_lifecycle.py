"""Moves a route from learning to a frozen gate, back if that fails, and on to challengers."""

from dataclasses import replace
from datetime import timedelta

from sqlalchemy import text

from hitproof.analyzer.verifier.grouping import queue_second_look
from hitproof.controller import rules
from hitproof.controller.evidence import Assessment, Standing, assess, bounds, effective_budget
from hitproof.controller.evidence.drift import JUMP_FACTOR
from hitproof.controller.learning.doubtful_labels import suspects
from hitproof.controller.learning.examples import MOST_EXAMPLES, Example, count_examples, gather
from hitproof.controller.learning.fitting import Fit, fit, serves
from hitproof.controller.learning.progress import LATER_TARGETS, Drift
from hitproof.controller.rollout.cutoff_steps import lower_cutoff
from hitproof.controller.rollout.example_upkeep import relearn, tend
from hitproof.controller.rollout.locked_route import LockedRoute
from hitproof.controller.rules.wording import percent
from hitproof.core.errors import RefusedError
from hitproof.core.gate_parameters import GateParameters
from hitproof.core.routes import Policy

_CALLS_TO_START = 100
# For a route whose calls seldom leave an example.
_MOST_CALLS_TO_LEARN = 5000
# A frozen gate is given up when this many semantic hits leave it too near the budget to be proven.
_PATIENCE, _TOO_NEAR = 1500, 0.8
_LITTLE_TO_LOSE = 100
_MOST_FAILURES = 3
_WORTHWHILE_GAIN = 0.02
_LONGEST_TRIAL = timedelta(days=14)
_RECENT_CALLS, _NOTHING_NEW = 200, 0.8
_REPEATS = text("""
    SELECT count(*) FILTER (WHERE outcome = 'exact') FROM (
        SELECT outcome FROM decisions WHERE route = :route AND outcome <> 'skipped'
        ORDER BY time DESC LIMIT :most
    ) recent
""")
_HITS_OF_BOTH = text("""
    SELECT count(new.entry_id), count(old.entry_id)
    FROM decisions new JOIN decisions old ON old.call_id = new.call_id AND NOT old.challenger
    WHERE new.challenger AND new.policy_id = :policy
""")


def advance(locked: LockedRoute) -> None:
    policy = locked.route.policy
    if policy.settings.gate != "learned" or locked.route.settings.off or locked.state.forced:
        return None
    if locked.training.drift and policy.learned_gate:
        return relearn(locked, locked.training.drift)
    locked.training.drift = None
    if policy.learning:
        _learn(locked)
    elif not locked.state.promoted and not policy.exact_only:
        _reconsider(locked)
    elif locked.route.challenger:
        try_challenger(locked)
    else:
        _seek_challenger(locked)
    lower_cutoff(locked)
    return tend(locked)


def _learn(locked: LockedRoute) -> None:
    training, policy, calls = locked.training, locked.route.policy, locked.traffic.total_calls
    if training.started is None:
        if calls < _CALLS_TO_START:
            return
        training.started, training.calls_at_start = locked.now, calls
    overdue = calls - training.calls_at_start >= _MOST_CALLS_TO_LEARN or _sees_nothing_new(locked)
    overdue |= training.awaits_second_look
    # A gate that failed waits for new examples: the old ones would give it again.
    is_first_refit = training.failures and not training.examples
    wanted = max(training.examples_for_next_fit - (0 if is_first_refit else training.dropped), 0)
    since = training.started if is_first_refit else training.examples_since
    if not overdue and count_examples(locked.connection, locked.route.name, since, wanted) < wanted:
        return
    before = training.model_copy()
    result, examples = _fit(locked)
    is_final = overdue or before.has_levelled_off(result)
    waits = not before.awaits_second_look and queue_second_look(
        locked.connection,
        locked.route,
        locked.now,
        suspects(examples, result.gate or policy.learned_gate),
    )
    training.awaits_second_look = is_final and bool(waits)
    if is_final and not waits:
        _freeze(locked, result)
    elif result.gate:
        locked.replace_policy(replace(policy, learned_gate=_without_steps(result.gate)), why=None)


def _without_steps(gate: GateParameters) -> GateParameters:
    """Lower cutoffs are tried only for a gate that is the route's own from its freeze on."""
    return replace(gate, lower_cutoffs=())


def _sees_nothing_new(locked: LockedRoute) -> bool:
    """A route that is asked the same few questions would wait for examples in vain."""
    asked = {"route": locked.route.name, "most": _RECENT_CALLS}
    repeats: int = locked.connection.scalar(_REPEATS, asked)
    return repeats >= _NOTHING_NEW * _RECENT_CALLS


def _freeze(locked: LockedRoute, result: Fit) -> None:
    why = f"No cutoff is safe on {result.examples:,} examples, so only exact repeats are hits."
    if result.gate:
        why = (
            f"The gate is frozen after {result.examples:,} examples, at an estimated hit rate of "
            f"{percent(result.hit_rate)}. Only later calls certify it."
        )
    locked.replace_policy(_frozen(locked.route.policy, result.gate), why)


def _frozen(policy: Policy, gate: GateParameters | None) -> Policy:
    return replace(policy, learned_gate=gate, exact_only=gate is None, learning=False)


def _reconsider(locked: LockedRoute) -> None:
    policy, training = locked.route.policy, locked.training
    assessment = assess(locked.evidence, locked.route.settings, locked.state.attempt)
    if policy.learned_gate is None:
        locked.replace_policy(replace(policy, learning=True), "It goes back to learning its gate.")
    elif assessment.semantic_scarce:
        training.failures += 1
        why = "Semantic hits are too few to prove the gate, so only exact repeats are hits."
        locked.replace_policy(_frozen(policy, None), why)
    elif _has_failed(assessment, locked):
        if (drift := locked.drift()) and _was_sound_before(drift, assessment):
            training.drift = drift
            return
        training.failures += 1
        training.accuracy, training.calls_at_start = 0.0, locked.traffic.total_calls
        training.started, training.examples, training.hit_rate = locked.now, 0, 0.0
        why = (
            f"{assessment.semantic_wrong:,} of the gate's {assessment.semantic_judged:,} judged "
            "hits were wrong, so it learns a stricter one."
        )
        locked.replace_policy(replace(policy, learning=True), why)


def _was_sound_before(drift: Drift, assessment: Assessment) -> bool:
    """Then the answers have changed. Otherwise the gate was too generous from the start."""
    hits, wrong = assessment.judged - drift.hits, assessment.wrong - drift.wrong
    is_jump = drift.wrong > JUMP_FACTOR * assessment.effective_budget * drift.hits
    return is_jump and hits >= _LITTLE_TO_LOSE and wrong <= assessment.effective_budget * hits


def _has_failed(assessment: Assessment, locked: LockedRoute) -> bool:
    wrong, judged = assessment.semantic_wrong, assessment.semantic_judged
    settings, budget = locked.route.settings, assessment.effective_budget
    if assessment.standing is Standing.WITHIN:
        return False
    if judged >= _PATIENCE and wrong > _TOO_NEAR * budget * judged:
        return True
    return assessment.standing is Standing.OVER and bounds.exceeds(
        wrong, judged, settings.budget, 1 - settings.confidence
    )


def _seek_challenger(locked: LockedRoute) -> None:
    training, policy, now = locked.training, locked.route.policy, locked.now
    if policy.exact_only:  # It stores every miss, so examples come without a larger holdout.
        since = training.fitted_at or training.examples_since
        wanted = min(max(training.examples // 2, 200), MOST_EXAMPLES) * 2 ** min(
            training.fruitless_challenges, 4
        )
        if count_examples(locked.connection, locked.route.name, since, wanted) < wanted:
            return
    elif not training.has_rested(now):
        return

    result, examples = _fit(locked)
    current = policy.learned_gate
    if current and current.lower_cutoffs:  # The next one is already on trial, at no cost.
        current = replace(current, cutoff=current.lower_cutoffs[0])
    served = sum(serves(current, each) for each in examples if each) if current else 0
    if not result.gate or result.hit_rate < served / result.examples + _WORTHWHILE_GAIN:
        training.fruitless_challenges += not policy.exact_only
    elif (
        not locked.state.promoted
        and locked.evidence.every.tally.hits < _LITTLE_TO_LOSE
        and training.failures < _MOST_FAILURES
    ):
        _freeze(locked, result)
    else:
        training.challenger_since = now
        locked.start_challenger(_frozen(policy, _without_steps(result.gate)))


def try_challenger(locked: LockedRoute, *, approved: bool = False) -> None:
    training, route, now = locked.training, locked.route, locked.now
    challenger, attempt, since = (
        route.challenger,
        route.challenger_attempt,
        training.challenger_since,
    )
    assert challenger and attempt and since
    training.challenger_ready = False
    evidence = locked.count(challenger, attempt)
    inputs = replace(locked.inputs(), evidence=evidence, attempt=attempt, exact_only=False)
    try:
        change = rules.take_over(locked.state, inputs, attempt_start=since)
    except RefusedError:
        is_over = _has_failed(inputs.assessment, locked)
        if not is_over and now - since < _LONGEST_TRIAL + route.settings.min_observation:
            return
    else:
        new, old = locked.connection.execute(_HITS_OF_BOTH, {"policy": challenger.id}).one()
        if new > old:
            needs_approval = route.settings.approval == "manual" and not approved
            if locked.state.promoted and (locked.state.paused or needs_approval):
                training.challenger_ready = True
            else:
                training.fruitless_challenges = 0
                locked.adopt_challenger(change)
            return
    training.fruitless_challenges += 1
    locked.drop_challenger()


def _fit(locked: LockedRoute) -> tuple[Fit, list[Example | None]]:
    route, training, traffic = locked.route, locked.training, locked.traffic
    examples = gather(locked.connection, route, training.examples_since, locked.now)
    budget = effective_budget(route.settings.budget, traffic.judges, locked.exam.sensitivity)
    training.by_an_llm = route.policy.settings.judge == "llm" and traffic.costly_share > 1 / 2
    current = route.policy.learned_gate
    result = fit(
        examples,
        training.target(budget, budget / route.settings.budget),
        route.policy.settings.hard_guards,
        later_targets=[share * budget for share in LATER_TARGETS],
        relaxed_before=current.relaxed_guards if current else (),
    )
    training.accuracy, training.dropped = result.accuracy, 0
    proposed = (each.proposal.candidate.entry for each in examples if each and each.right)
    training.answers = len({entry.answer_group for entry in proposed})
    training.fitted_at, training.examples, training.hit_rate = (
        locked.now,
        result.examples,
        result.hit_rate,
    )
    locked.curves = {
        "examples": result.examples,
        "sensitivity": budget / route.settings.budget,
        "learned": list(map(list, result.learned_curve)),
        "plain": list(map(list, result.plain_curve)),
    }
    return result, examples
