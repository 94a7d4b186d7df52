"""A tokenizer and a graph on ONNX Runtime, run so that no text's result depends on its batch."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hitproof.analyzer.models.files import ModelFiles
from hitproof.analyzer.models.load_helpers import CPU, as_model_error
from hitproof.core.errors import ModelError
from hitproof.core.settings.services import RuntimeSettings

if TYPE_CHECKING:
    from onnxruntime import InferenceSession
    from tokenizers import Encoding

Floats = NDArray[np.float32]
_Batch = dict[int, "Encoding"]

_TOKENS_PER_RUN = 256
_MOST_DEFAULT_THREADS = 8
_MOST_CHARACTERS_PER_TOKEN = 32


class Network:
    """A tokenizer and an ONNX Runtime session. Safe to share between threads."""

    def __init__(
        self,
        files: ModelFiles,
        graph: Path | bytes,
        runtime: RuntimeSettings,
        window: int,
    ) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(files.folder / "tokenizer.json")
        tokenizer.padding = tokenizer.truncation = None
        self._name = files.name
        self._window = window
        self._tokenizer = tokenizer.compile()
        self._session = _open_session(graph, runtime)
        self._inputs = [declared.name for declared in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        self._threads = thread_count(runtime)
        # Someone else's graph may share a scale across a batch, so it gets one text at a time.
        self._tokens_per_run = 1 if graph == files.weights else _TOKENS_PER_RUN

    def count_tokens(self, text: str) -> int:
        with as_model_error(f"tokenize for the model {self._name!r}"):
            return len(self._encode((text,), framed=False))

    def beginning(self, text: str) -> str:
        """As much of the text as the window holds."""

        def is_past(end: int) -> bool:
            return len(self._encode((text[:end],), framed=True)) > self._window

        most = min(len(text), self._window * _MOST_CHARACTERS_PER_TOKEN)
        with as_model_error(f"tokenize for the model {self._name!r}"):
            return text[
                : bisect_left(range(1, most + 1), True, key=is_past) if is_past(most) else most
            ]

    def run(
        self, inputs: Sequence[tuple[str, ...]], reduce: Callable[[Floats], Floats]
    ) -> list[Floats | None]:
        """A row for each text or pair, or None where it is past the window.

        `reduce` turns a batch's output, [texts, tokens, width], into those rows.
        """
        rows: list[Floats | None] = [None] * len(inputs)

        def fill(batch: _Batch) -> None:
            output = reduce(self._infer(list(batch.values())))
            if not np.isfinite(output).all():
                raise ModelError(f"the model {self._name!r} gave numbers that are not finite")
            for index, row in zip(batch, output, strict=True):
                rows[index] = row.copy()

        with as_model_error(f"run the model {self._name!r}"):
            batches = list(self._batches(inputs))
            if len(batches) > 1 and self._threads > 1:
                # A batch a thread: splitting such small operators would spend the gain on waiting.
                with ThreadPoolExecutor(self._threads) as pool:
                    list(pool.map(fill, batches))
            else:
                for batch in batches:
                    fill(batch)
        return rows

    def _batches(self, inputs: Sequence[tuple[str, ...]]) -> Iterator[_Batch]:
        """Only texts of one length go together: padding would cost time, and move results."""
        by_length: dict[int, list[tuple[int, Encoding]]] = defaultdict(list)
        for index, texts in enumerate(inputs):
            if sum(map(len, texts)) <= self._window * _MOST_CHARACTERS_PER_TOKEN:
                encoding = self._encode(texts, framed=True)
                if 0 < len(encoding) <= self._window:
                    by_length[len(encoding)].append((index, encoding))
        for length, group in by_length.items():
            step = max(1, self._tokens_per_run // length)
            for start in range(0, len(group), step):
                yield dict(group[start : start + step])

    def _encode(self, texts: tuple[str, ...], *, framed: bool) -> "Encoding":
        # JSON can carry half a surrogate pair, which the tokenizer refuses.
        valid = [text.encode(errors="replace").decode() for text in texts]
        return self._tokenizer.encode(
            valid if len(valid) > 1 else valid[0],
            add_special_tokens=framed,
            encode_special_tokens=True,  # A user's "[SEP]" is text.
        )

    def _infer(self, encodings: Sequence["Encoding"]) -> Floats:
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        known = {
            "input_ids": ids,
            "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
            "attention_mask": np.ones_like(ids),
        }
        [output] = self._session.run([self._output], {name: known[name] for name in self._inputs})
        return np.asarray(output, np.float32)


def thread_count(runtime: RuntimeSettings) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return runtime.threads or min(cores or 1, _MOST_DEFAULT_THREADS)


def _open_session(graph: Path | bytes, runtime: RuntimeSettings) -> "InferenceSession":
    # Otherwise it keeps a device id and sends usage events to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if missing := [name for name in runtime.providers if name not in available]:
        raise ModelError(
            f"runtime.providers names {missing[0]}, "
            f"but this build of ONNX Runtime has only {', '.join(available)}"
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # So no idle thread spins on a core that Postgres needs.
    options.enable_mem_pattern = False  # It would keep a plan for every shape ever seen.
    options.log_severity_level = 4  # Errors are raised, so need no printing.
    providers = list(runtime.providers) or [CPU]
    session = onnxruntime.InferenceSession(graph, options, providers=providers)
    if providers[0] not in session.get_providers():
        raise ModelError(f"{providers[0]} did not start: check its drivers and libraries")
    return session
