"""Guards on how the words of two prompts line up."""

from hitproof.analyzer.cache.guards import english
from hitproof.analyzer.cache.guards.profile import Profile

_DIRECTIONS = english.spellings("from, to into onto toward towards")


def order(a: Profile, b: Profile) -> bool:
    return bool(exchanged(a, b)) or (a.vocabulary == b.vocabulary and a.keys != b.keys)


def exchanged(a: Profile, b: Profile) -> set[str]:
    """The words that have taken each other's place."""
    ours, theirs = _neighbours(a), _neighbours(b)
    moved = [word for word in a.content & b.content if ours[word] != theirs[word]]
    found = set()
    for side in (0, 1):
        moves = {(ours[word][side], theirs[word][side]): word for word in moved}
        found |= {word for (old, new), word in moves.items() if old != new and (new, old) in moves}
    return found


def _neighbours(text: Profile) -> dict[str, tuple[str, str]]:
    keys = [key for key in text.keys if key not in english.POSSESSIVES]
    return dict(zip(keys, zip(["", *keys], [*keys[1:], ""], strict=False), strict=False))


def wording(a: Profile, b: Profile) -> bool:
    ours, theirs = a.content - b.content, b.content - a.content
    if not (ours or theirs):
        return False
    return len(ours) + len(theirs) <= 2 or not ours or not theirs
