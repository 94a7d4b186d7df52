"""Whether one text follows from another, by a natural language inference model."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hitproof.analyzer.errors import ModelError
from hitproof.analyzer.inference.files import SAFETENSORS, ModelFiles, derived, locate
from hitproof.analyzer.inference.network import (
    Network,
    as_model_error,
    identity,
    is_quantised,
    open_session,
    positions,
)
from hitproof.analyzer.settings.services import RuntimeSettings

DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"
MINILM = "cross-encoder/nli-MiniLM2-L6-H768"

_loading = threading.Lock()


@dataclass(frozen=True, slots=True)
class Reading:
    """Probabilities that sum to one."""

    entailment: float
    neutral: float
    contradiction: float


class Entailment:
    """Safe to share between threads. Every failure is a `ModelError`."""

    def __init__(self, files: ModelFiles, runtime: RuntimeSettings) -> None:
        labels = files.read("config.json").get("id2label", {})
        self._labels = [labels[str(index)].lower() for index in range(len(labels))]
        if sorted(self._labels) != ["contradiction", "entailment", "neutral"]:
            raise ModelError(f"{files.name!r} is not an entailment model: its labels are {labels}")
        graph = derived(
            f"{identity(files.digest(), runtime)}.classifier.onnx", lambda: _build(files, runtime)
        )
        self.window = positions(files)
        """The most tokens in a pair, counting the three or four that frame it."""
        self._network = Network(files, open_session(graph, runtime), self.window)

    def count_tokens(self, text: str) -> int:
        """The tokens of the text alone, without those that frame a pair."""
        return self._network.count_tokens(text)

    def read(self, pairs: Sequence[tuple[str, str]]) -> list[Reading | None]:
        """Reads (premise, hypothesis) pairs. One past the window gets None, never a cut reading."""
        distinct = list(dict.fromkeys(pairs))
        readings = {}
        for index, [scores] in self._network.run(distinct):
            odds = np.exp(scores - scores.max(), dtype=np.float64)
            shares = (odds / odds.sum()).tolist()
            readings[distinct[index]] = Reading(**dict(zip(self._labels, shares, strict=True)))
        return [readings.get(pair) for pair in pairs]


def load_entailment(name: str, runtime: RuntimeSettings) -> Entailment:
    """One instance a process. The first use on a machine downloads the model and converts it."""
    with _loading:
        return _load(name, runtime)


@functools.cache
def _load(name: str, runtime: RuntimeSettings) -> Entailment:
    with as_model_error(f"load the entailment model {name!r}"):
        return Entailment(locate(name, SAFETENSORS), runtime)


def _build(files: ModelFiles, runtime: RuntimeSettings) -> bytes:
    from hitproof.analyzer.inference.encoders import class_scores, is_supported
    from hitproof.analyzer.inference.graph import Graph
    from hitproof.analyzer.inference.weights import read_weights

    config = files.read("config.json")
    if not is_supported(config):
        raise ModelError(f"{files.name!r} is not a BERT, RoBERTa or DeBERTa-v3 model")
    graph = Graph(read_weights(files.weights), quantised=is_quantised(runtime))
    return graph.serialise(class_scores(graph, config))
