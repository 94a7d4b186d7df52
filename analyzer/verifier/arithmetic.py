"""Worked calculations, which agree when they conclude the same, whatever way they took."""

import re
from decimal import Decimal

from hitproof.analyzer.cache.guards import facts, meaning
from hitproof.analyzer.verdicts import Verdict
from hitproof.analyzer.verifier.conflicts import figures, negations
from hitproof.analyzer.verifier.prose import Prose, Sentence
from hitproof.analyzer.verifier.results import NUMBER, read_result

_AMOUNT = re.compile(rf"(?<![\w.,])(-?)[$€£]?({NUMBER})(?![\w:])")
_OUTCOME = re.compile(rf"= ?(-?)[$€£]?((?>{NUMBER}))(?![\w:]| ?[-+*/=] ?[$€£(]?\d)")
_SCALED = re.compile(r"\d (?:hundred|thousand|million|billion|dozen)")


def compare_calculations(prompt: str, a: Prose, b: Prose) -> Verdict | None:
    """None unless both answers conclude with a number that they worked out or declared."""
    ours, theirs = _conclusion(a), _conclusion(b)
    if ours is None or theirs is None or not figures(Sentence(prompt).profile):
        return None
    (value, sentence), (other_value, other_sentence) = ours, theirs
    one, other = sentence.profile, other_sentence.profile
    if facts.unit(one, other) or _SCALED.search(sentence.text + other_sentence.text):
        return Verdict.UNSURE
    if value != other_value:
        return Verdict.DISAGREE
    has_other_names = one.names.keys() - b.profile.vocabulary and (
        other.names.keys() - a.profile.vocabulary
    )
    is_negated = negations(sentence.text) != negations(other_sentence.text)
    if has_other_names or is_negated or meaning.opposite(one, other):
        return Verdict.UNSURE
    return Verdict.AGREE


def _conclusion(prose: Prose) -> tuple[Decimal | str, Sentence] | None:
    if not prose.sentences:
        return None
    last = prose.sentences[-1]
    if declared := read_result(prose.text):
        return _value("", declared.value), last
    outcomes = _OUTCOME.findall(prose.text)
    if not outcomes:
        return None
    outcome = _value(*outcomes[-1])
    stated = [_value(*found) for found in _AMOUNT.findall(last.text.rpartition("=")[2])]
    if outcome in stated[:1] or (outcome in stated and "=" not in last.text):
        return outcome, last
    return None


def _value(sign: str, number: str) -> Decimal | str:
    digits = sign + number.replace(",", "")
    return digits if "/" in digits else Decimal(digits)
