"""The stored form of a learned gate. `analyzer.cache.gates.learned` decides with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_FIRST_WITH_EXAMPLES = 3


@dataclass(frozen=True, slots=True)
class GateParameters:
    """A logistic regression and its cutoff, as the plain numbers that a policy stores."""

    weights: Mapping[str, float]
    """By the name of the feature."""
    means: Mapping[str, float]
    """Of each feature in training, so that a term says how a pair differs from the usual one."""
    relaxed_guards: Mapping[str, float]
    """The guards that refused right hits on this route, and are overruled where the answer's own
    prompts permit it. Each has a weight in the score, which is 0 from version 3 on."""
    intercept: float
    cutoff: float
    least_similarity: float
    """Below it a score would be a guess: training accepted nothing less similar, with or without
    its expired examples."""
    features_version: int = 1
    """The set of features that it was fitted on. Release 0.1 stored none, and used the first."""
    lower_cutoffs: Sequence[float] = ()
    """Those to be proven after this one, from the highest. All were chosen at the freeze."""

    @property
    def remembers(self) -> bool:
        """Whether it is given examples. Earlier gates were proven on unexpired entries alone."""
        return self.features_version >= _FIRST_WITH_EXAMPLES
