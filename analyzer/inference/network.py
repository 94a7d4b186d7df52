"""A tokenizer and a graph on ONNX Runtime, run so that no text's result depends on its batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hitproof.analyzer.errors import ModelError
from hitproof.analyzer.inference.files import ModelFiles, short_hash
from hitproof.analyzer.settings.services import RuntimeSettings

if TYPE_CHECKING:
    from onnxruntime import InferenceSession
    from tokenizers import Encoding

_RECIPE = 1
"""Raise it with any change that moves a model's outputs: it is part of every fingerprint."""
_TOKENS_PER_RUN = 512
_MOST_CHARACTERS_PER_TOKEN = 32


def is_quantised(runtime: RuntimeSettings) -> bool:
    """The 8-bit graph is for CPUs. Accelerators get the 32-bit one."""
    return runtime.providers[:1] in ((), ("CPUExecutionProvider",))


def identity(digest: str, runtime: RuntimeSettings) -> str:
    """What a model's outputs depend on: its content, and the way it is run."""
    return short_hash(digest, _RECIPE, is_quantised(runtime))


def positions(files: ModelFiles) -> int:
    """How many tokens the architecture can read."""
    config = files.read("config.json")
    reserved = 2 if config.get("model_type") in ("roberta", "xlm-roberta", "mpnet") else 0
    return int(config.get("max_position_embeddings", 512)) - reserved


@contextmanager
def as_model_error(action: str) -> Iterator[None]:
    """ONNX Runtime, tokenizers and safetensors raise errors that share no narrower base."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"cannot {action}: {type(error).__name__}: {error}") from error


def open_session(graph: Path | bytes, runtime: RuntimeSettings) -> "InferenceSession":
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if missing := [name for name in runtime.providers if name not in available]:
        raise ModelError(
            f"runtime.providers names {missing[0]}, "
            f"but this build of ONNX Runtime has only {', '.join(available)}"
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runtime.threads or 0
    options.log_severity_level = 4  # Errors are raised, so need no printing.
    # A spinning thread burns a core that Postgres and the other workers could use.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = list(runtime.providers) or ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(graph, options, providers=providers)


class Network:
    """Safe to share between threads."""

    def __init__(self, files: ModelFiles, session: "InferenceSession", window: int) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(files.folder / "tokenizer.json")
        tokenizer.padding = tokenizer.truncation = None
        self.window = window
        self._name = files.name
        self._tokenizer = tokenizer.compile()
        self._session = session
        self._inputs = [declared.name for declared in session.get_inputs()]
        self._output = session.get_outputs()[0].name

    def count_tokens(self, text: str) -> int:
        return len(self._encode((text,), framed=False))

    def run(self, inputs: Sequence[tuple[str, ...]]) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Yields the index and output of each text or pair that fits the window, in any order."""
        with as_model_error(f"run the model {self._name!r}"):
            # Only texts of one length run together: padding would cost time, and move results.
            by_length: dict[int, list[tuple[int, Encoding]]] = defaultdict(list)
            for index, texts in enumerate(inputs):
                if sum(map(len, texts)) <= self.window * _MOST_CHARACTERS_PER_TOKEN:
                    encoding = self._encode(texts, framed=True)
                    if 0 < len(encoding) <= self.window:
                        by_length[len(encoding)].append((index, encoding))
            for length, group in by_length.items():
                step = max(1, _TOKENS_PER_RUN // length)
                for start in range(0, len(group), step):
                    indexes, encodings = zip(*group[start : start + step], strict=True)
                    yield from zip(indexes, self._infer(encodings), strict=True)

    def _encode(self, texts: tuple[str, ...], *, framed: bool) -> "Encoding":
        # JSON can carry half a surrogate pair, which the tokenizer refuses.
        valid = [text.encode(errors="replace").decode() for text in texts]
        return self._tokenizer.encode(
            valid if len(valid) > 1 else valid[0],
            add_special_tokens=framed,
            encode_special_tokens=True,  # A user's "[SEP]" is text.
        )

    def _infer(self, encodings: Sequence["Encoding"]) -> NDArray[np.float32]:
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        known = {
            "input_ids": ids,
            "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
            "attention_mask": np.ones_like(ids),
        }
        [output] = self._session.run([self._output], {name: known[name] for name in self._inputs})
        if not np.isfinite(output).all():
            raise ModelError(f"the model {self._name!r} gave numbers that are not finite")
        return np.asarray(output, np.float32)
