"""Guards on the small words that turn a question around."""

from hitproof.analyzer.cache.guards import english
from hitproof.analyzer.cache.guards.profile import Profile


def negation(a: Profile, b: Profile) -> bool:
    return _negations(a) != _negations(b)


def _negations(text: Profile) -> int:
    return sum(map(text.keys.count, text.vocabulary & english.NEGATORS))


def restriction(a: Profile, b: Profile) -> bool:
    return _restrictions(a) != _restrictions(b)


def _restrictions(text: Profile) -> set[str]:
    return {english.RESTRICTIONS[word] for word in text.vocabulary & english.RESTRICTIONS.keys()}
