"""Guards on what a prompt states outright. Each is true when the two must not share an answer."""

from itertools import pairwise

from hitproof.analyzer.cache.guards.profile import Profile
from hitproof.analyzer.cache.guards.structure import exchanged

_ABBREVIATION = 5


def field(a: Profile, b: Profile) -> bool:
    return a.fields != b.fields


def identifier(a: Profile, b: Profile) -> bool:
    ours, theirs = a.kinds["identifier"], b.kinds["identifier"]
    if not (ours <= b.vocabulary and theirs <= a.vocabulary):
        return True
    return len(ours) > 1 and not ours.isdisjoint(exchanged(a, b))


def language(a: Profile, b: Profile) -> bool:
    """The other guards read English, so any other text must be the same, word for word."""
    if a.kinds["foreign"] != b.kinds["foreign"]:
        return True
    if a.is_english and b.is_english:
        return False
    if a.is_english or b.is_english:  # Bare keywords are English if an English prompt has them all.
        return not (b.content <= a.vocabulary if a.is_english else a.content <= b.vocabulary)
    return _spelling(a) != _spelling(b)


def _spelling(text: Profile) -> list[str]:
    return text.text.casefold().strip(" \n¿¡?!.").replace(",", " ").split()


def number(a: Profile, b: Profile) -> bool:
    ours, theirs = a.kinds["number"] - b.vocabulary, b.kinds["number"] - a.vocabulary
    return not ours | theirs <= {"1"}  # "One" is often only an article or a pronoun.


def unit(a: Profile, b: Profile) -> bool:
    ours, theirs = a.kinds["unit"], b.kinds["unit"]
    if not (ours and theirs):
        return False
    if ours - theirs and theirs - ours:
        return True
    our_measures, their_measures = _measures(a), _measures(b)
    shared = our_measures.keys() & their_measures.keys()
    return any(our_measures[amount].isdisjoint(their_measures[amount]) for amount in shared)


def _measures(text: Profile) -> dict[str, set[str]]:
    units: dict[str, set[str]] = {}
    for amount, following in pairwise(text.tokens):
        if amount.kind == "number" and following.kind == "unit":
            units.setdefault(amount.key, set()).add(following.key)
    return units


def date(a: Profile, b: Profile) -> bool:
    return a.kinds["date"] != b.kinds["date"]


def name(a: Profile, b: Profile) -> bool:
    """An acronym on one side alone passes: it is more often jargon than a name."""
    ours, theirs = _unmatched_names(a, b), _unmatched_names(b, a)
    return bool(ours and theirs) or not all(map(str.isupper, ours + theirs))


def _unmatched_names(text: Profile, other: Profile) -> list[str]:
    missing = text.names.keys() - other.vocabulary
    if not missing or len(missing) > 2 * _ABBREVIATION:
        return [text.names[key] for key in missing]
    missing -= _abbreviations(text, other) | _abbreviations(other, text)
    return [text.names[key] for key in missing]


def _abbreviations(short: Profile, long: Profile) -> set[str]:
    """The keys on both sides of "EU" for "European Union", and of "k8s" for "Kubernetes"."""
    words = [token for token in long.tokens if token.kind not in ("function", "stop")]
    initials = "".join(word.key[0] for word in words)
    found = set()
    acronyms = [key for key, text in short.names.items() if text.isupper() and len(key) > 1]
    for acronym in acronyms[: 2 * _ABBREVIATION]:
        if (start := initials.find(acronym)) >= 0:
            found |= {acronym, *(word.key for word in words[start : start + len(acronym)])}
    for key, text in long.names.items():
        if f"{key[0]}{len(text) - 2}{text[-1]}" in short.vocabulary:
            found.add(key)
    return found


def literal(a: Profile, b: Profile) -> bool:
    """Quotations and code are taken letter by letter."""
    if a.kinds["code"] != b.kinds["code"]:
        return True
    if a.quotations and b.quotations:
        return set(a.quotations) != set(b.quotations)
    quotations, other = (a.quotations, b) if a.quotations else (b.quotations, a)
    return len(quotations) > 10 or not all(quoted in other.text for quoted in quotations)


def symbol(a: Profile, b: Profile) -> bool:
    ours, theirs = a.kinds["symbol"], b.kinds["symbol"]
    if ours == theirs:
        return False
    return bool(ours - theirs and theirs - ours) or not "".join(ours ^ theirs).isascii()
