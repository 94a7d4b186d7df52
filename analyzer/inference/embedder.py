"""Texts to unit vectors. Importing this loads no model library."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hitproof.analyzer.errors import ModelError
from hitproof.analyzer.inference.files import ONNX, SAFETENSORS, ModelFiles, derived, locate
from hitproof.analyzer.inference.network import (
    Network,
    as_model_error,
    identity,
    is_quantised,
    open_session,
    positions,
)
from hitproof.analyzer.settings.services import RuntimeSettings

Vector = NDArray[np.float32]

_DEFAULT_WINDOW = 256
_REMEMBERED_TEXTS = 10_000
_loading = threading.Lock()


class Embedder:
    """Safe to share between threads. Every failure is a `ModelError`."""

    def __init__(self, name: str, runtime: RuntimeSettings) -> None:
        files, _ = _model(name)
        self.fingerprint = fingerprint(name, runtime)
        self._pooling = _pooling(files)
        graph = derived(f"{self.fingerprint}.embedder.onnx", lambda: _build(files, runtime))
        stated = files.read("sentence_bert_config.json").get("max_seq_length")
        self.window: int = min(stated or _DEFAULT_WINDOW, positions(files))
        self._network = Network(files, open_session(graph, runtime), self.window)
        self._recent: OrderedDict[str, Vector] = OrderedDict()
        self._recent_lock = threading.Lock()
        [(_, states)] = self._network.run([("a",)])
        self.dimension: int = states.shape[-1]

    def embed(self, texts: Sequence[str]) -> list[Vector | None]:
        """Read-only unit vectors, the same in any batch. A text past the window gets None."""
        with self._recent_lock:
            vectors = {text: self._recent[text] for text in texts if text in self._recent}
        new = [text for text in dict.fromkeys(texts) if text not in vectors]
        for index, states in self._network.run([(text,) for text in new]):
            vectors[new[index]] = self._pool(states)
        self._remember(vectors)
        return [vectors.get(text) for text in texts]

    def _pool(self, states: NDArray[np.float32]) -> Vector:
        pooled = states[0] if self._pooling == "cls" else states.sum(axis=0)
        vector: Vector = pooled / np.sqrt(np.square(pooled).sum())
        vector.flags.writeable = False
        return vector

    def _remember(self, vectors: dict[str, Vector]) -> None:
        with self._recent_lock:
            for text, vector in vectors.items():
                self._recent[text] = vector
                self._recent.move_to_end(text)
            while len(self._recent) > _REMEMBERED_TEXTS:
                self._recent.popitem(last=False)


@functools.cache
def fingerprint(name: str, runtime: RuntimeSettings | None = None) -> str:
    """Identifies a hub model's or a folder's content, and the precision that `runtime` runs it in.

    Only vectors with one fingerprint may be compared. Needs the network once a machine.
    """
    return identity(_model(name)[1], runtime or RuntimeSettings())


def load_embedder(name: str, runtime: RuntimeSettings) -> Embedder:
    """One instance a process. The first use on a machine downloads the model and converts it."""
    with _loading:
        return _load(name, runtime)


@functools.cache
def _load(name: str, runtime: RuntimeSettings) -> Embedder:
    with as_model_error(f"load the embedder {name!r}"):
        return Embedder(name, runtime)


@functools.cache
def _model(name: str) -> tuple[ModelFiles, str]:
    files = locate(name, ONNX + SAFETENSORS)
    return files, files.digest()


def _pooling(files: ModelFiles) -> Literal["mean", "cls"]:
    stated = files.read("1_Pooling/config.json")
    return "cls" if stated.get("pooling_mode_cls_token") else "mean"


def _build(files: ModelFiles, runtime: RuntimeSettings) -> bytes:
    from hitproof.analyzer.inference.encoders import is_supported, token_states
    from hitproof.analyzer.inference.graph import Graph
    from hitproof.analyzer.inference.weights import read_weights

    config = files.read("config.json")
    if not is_supported(config):
        raise ModelError(f"{files.name!r} is not a BERT, RoBERTa or DeBERTa-v3 model")
    graph = Graph(read_weights(files.weights), quantised=is_quantised(runtime))
    return graph.serialise(token_states(graph, config))
