"""GPTCache's calls/s on a log, with SQLite and FAISS. It runs in an environment of its own.

Arguments: the log, the embedder's ONNX file, its tokenizer, and the number of threads.
"""

import atexit
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from gptcache import Cache, Config
from gptcache.adapter.api import get, put
from gptcache.manager import manager_factory
from gptcache.processor.pre import get_prompt
from gptcache.similarity_evaluation import SearchDistanceEvaluation
from tokenizers import Tokenizer

# It scores a squared distance d as 1 - d / 4, so this is a cosine of 0.80.
THRESHOLD = 0.9


def main() -> None:
    log, weights, vocabulary, threads = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(weights, options)
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    last = {}

    def embed(prompt: str, **_: object) -> np.ndarray:
        if prompt not in last:  # So that storing a miss does not pay for its vector again.
            ids = np.array([tokenizer.encode(prompt).ids])
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            total = session.run(None, feed)[0][0].sum(axis=0)
            last.clear()
            last[prompt] = total / np.linalg.norm(total)
        return last[prompt]

    calls = [json.loads(line) for line in Path(log).read_text().splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        store = manager_factory(
            "sqlite,faiss",
            folder,
            vector_params={"dimension": 384},
            eviction_params={"max_size": len(calls)},  # It would evict past 1,000 entries.
        )
        cache = Cache()
        cache.init(
            pre_embedding_func=get_prompt,
            embedding_func=embed,
            data_manager=store,
            similarity_evaluation=SearchDistanceEvaluation(),
            config=Config(similarity_threshold=THRESHOLD),
        )
        start, hits = time.perf_counter(), 0
        for call in calls:
            prompt = call["request"]["messages"][-1]["content"]
            if get(prompt, cache_obj=cache) is None:
                put(prompt, call["response"]["choices"][0]["message"]["content"], cache_obj=cache)
            else:
                hits += 1
        seconds = time.perf_counter() - start
        print(json.dumps({"per_second": len(calls) / seconds, "hit_rate": hits / len(calls)}))
        atexit._run_exitfuncs()  # It saves its index at exit, by when the folder would be gone.


if __name__ == "__main__":
    main()
