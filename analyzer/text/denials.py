"""What the writer of a prompt turns down, as small sets that can be compared without its text."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile, groupby
from typing import NamedTuple

from hitproof.analyzer.text import english
from hitproof.analyzer.text.tokens import Token, normalise, tokenise

_REACH = 10
_WRITER = english.words("i we")
_WILLING = english.FRAMING | english.stems(
    "try attempt wish hope plan intend look love expect going seem supposed"
)
# "I do not know how to" asks for it. Not so "why I should", or "what makes you think so".
_KNOWING = english.stems("know understand remember sure idea clue")
_ASKING = english.words("how what where when which")
_INABILITY = english.words("can could unable able")
_REPORTING = english.words("did have has had was were is are does")
_BEFORE_A_VERB = english.AUXILIARIES | english.COURTESIES | english.words("just really also rather")
_LAST_THING = re.compile(r"\bthe last thing (?:that )?(i|we)\b(?=.{0,12}\b(?:want|need))", re.I)
_RATHER_THAN = re.compile(r"\brather than\b", re.I)
_ENDS_A_CLAUSE = english.CONJUNCTIONS - {"that"} | {"."}


class Denial(NamedTuple):
    """One negation in a prompt, and what it applies to."""

    head: str
    """The word that is negated, with the infinitive that it governs: "want clos"."""
    subject: str
    """The content words that follow it."""
    of_a_wish: bool
    """ "I do not want it" turns something down. "It did not come" and "I cannot" only report."""


def denials(text: str) -> Iterator[Denial]:
    for clause in _clauses(text):
        keys = [token.key for token in clause]
        for n, key in enumerate(keys):
            if key in english.NEGATORS and _INABILITY.isdisjoint(keys[max(n - 1, 0) : n + 2]):
                after = keys[n + 1 : n + 1 + _REACH]
                head, verb = _first_content(after), _infinitive(after)
                is_wish = not _is_ignorance(after, head) and (
                    bool(verb) or _is_the_writers(keys[max(n - _REACH, 0) : n], key)
                )
                rest = clause[n + 1 : n + 1 + _REACH]
                subject = " ".join(each.text for each in rest if each.kind != "function")
                yield Denial(head if verb in ("", head) else f"{head} {verb}", subject, is_wish)


def stances(text: str) -> Iterator[str]:
    """The verbs that stand where "want" does in "I want to go", and are not known to mean it.

    There is no end to the verbs that say no ("refuse", "hate", "avoid"), so none is listed.
    """
    for clause in _clauses(text):
        for n, token in enumerate(clause):
            is_asking = n > 0 and clause[n - 1].key in english.AUXILIARIES
            if token.key in _WRITER and not is_asking:
                yield from _stance(clause[n + 1 : n + 1 + _REACH])


def _stance(words: list[Token]) -> Iterator[str]:
    """As in "refuse to go", "decided against going" and "want to avoid going"."""
    rest = list(dropwhile(lambda each: each.kind == "function" or each.key in _WILLING, words))
    if len(rest) < 3 or rest[0].kind != "word" or rest[0].key in english.NEGATORS:
        return
    verb, link, then = rest[:3]
    passed = {each.key for each in words[: -len(rest)]}
    is_first, is_infinitive = passed <= _BEFORE_A_VERB, "to" in passed
    if is_first and link.key == "to":
        yield verb.text
    elif is_first or is_infinitive:
        gerund = then if link.key in english.PREPOSITIONS else link
        if gerund.text.endswith("ing") and not gerund.text.endswith("thing"):
            yield verb.text


@lru_cache(maxsize=1)  # A prompt is read for its denials, and at once for its stances.
def _clauses(text: str) -> list[list[Token]]:
    plain = _RATHER_THAN.sub(". never", _LAST_THING.sub(r"\1 never", normalise(text)))
    tokens = tokenise(plain.replace(", ", ". "))
    runs = groupby(tokens, lambda token: token.key in _ENDS_A_CLAUSE)
    return [list(run) for is_end, run in runs if not is_end]


def _is_ignorance(after: list[str], head: str) -> bool:
    if head not in _KNOWING:
        return False
    asks, then, *_ = *after[after.index(head) + 1 :], "", ""
    return asks in _ASKING and (then == "to" or then in _WRITER)


def _is_the_writers(before: list[str], negator: str) -> bool:
    """Its subject is the writer, or it has none and is an order."""
    if negator == "not" and before and before[-1] in _REPORTING:
        return False
    # "By no means do I want it", and "I am going to not close it".
    if english.PREPOSITIONS.issuperset(before) or (before[-1], negator) == ("to", "not"):
        return True
    subject = next((key for key in reversed(before) if key not in _BEFORE_A_VERB), None)
    return subject is None or subject in _WRITER


def _infinitive(keys: list[str]) -> str:
    return _first_content(keys[keys.index("to") :]) if "to" in keys[:4] else ""


def _first_content(keys: list[str]) -> str:
    return next((key for key in keys if key not in english.FUNCTION_WORDS), "")
