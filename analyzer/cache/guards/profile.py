"""What the guards know of one text. It is worked out once, in time linear in the text."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from hitproof.analyzer.cache.guards import english
from hitproof.analyzer.cache.guards.phrases import read_phrases
from hitproof.analyzer.cache.guards.tokens import Kind, Token, normalise, tokenise

FieldPatterns = tuple[tuple[str, str], ...]

_LONGEST_REMEMBERED = 1_000
_SILENT = english.ARTICLES | english.COURTESIES
_QUOTED = re.compile(r"""```(.+?)```|`([^`]+)`|(?<!\w)"([^"]+)"|(?<!\w)'([^'\n]+)'(?!\w)""", re.S)
_CODE_LINE = re.compile(r"\w[(\[]|[{}]|^\s+\S.*[=:;]|;$")


@dataclass(slots=True)
class Profile:
    """Shared between callers: read it, never change it."""

    text: str
    fields: list[list[str]]
    """What each of the route's patterns matches, in order."""
    tokens: list[Token]
    """Without articles and courtesies."""
    keys: list[str]
    """The tokens' keys, without stops."""
    vocabulary: set[str]
    kinds: defaultdict[Kind, set[str]]
    content: set[str]
    names: dict[str, str]
    """Capitalised words inside a sentence, by key."""
    quotations: list[str]
    is_english: bool


def profile_of(text: str, fields: FieldPatterns = ()) -> Profile:
    return (_remembered if len(text) <= _LONGEST_REMEMBERED else _build)(text, fields)


def _build(original: str, fields: FieldPatterns) -> Profile:
    text = normalise(original)
    tokens, keys, names = [], [], {}
    kinds: defaultdict[Kind, set[str]] = defaultdict(set)
    opens_sentence = True
    for token in read_phrases(tokenise(text)):
        kind, key, spelling = token
        kinds[kind].add(key)
        if kind == "function" and key in _SILENT and (opens_sentence or spelling != "A"):
            opens_sentence = opens_sentence and key in english.COURTESIES
            continue
        tokens.append(token)
        if kind != "stop":
            keys.append(key)
        if kind in ("word", "foreign") and not spelling[opens_sentence:].islower():
            if not spelling.islower() and len(spelling) > opens_sentence:
                names[key] = spelling
        opens_sentence = kind == "stop"
    vocabulary = set(keys)
    return Profile(
        text=text,
        fields=[[found[0] for found in re.finditer(pattern, original)] for _, pattern in fields],
        tokens=tokens,
        keys=keys,
        vocabulary=vocabulary,
        kinds=kinds,
        content=vocabulary - kinds["function"],
        names={} if text.isupper() or text.istitle() else names,
        quotations=["".join(groups) for groups in _QUOTED.findall(text)],
        is_english=_reads_as_english(kinds, vocabulary),
    )


_remembered = lru_cache(maxsize=4096)(_build)


def _reads_as_english(kinds: defaultdict[Kind, set[str]], vocabulary: set[str]) -> bool:
    seen = kinds["function"] | vocabulary
    evidence = 2 * len(seen & english.SIGNS_OF_ENGLISH) + len(seen & english.WEAK_SIGNS_OF_ENGLISH)
    return evidence >= 2 + len(kinds["foreign"])
