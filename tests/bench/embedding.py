"""Real embeddings: the glosses of WordNet 3.0 (Princeton University) through the model all-MiniLM-L6-v2."""

from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bench.frame import KEPT
from bench.generated import vector_batch

MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model_quantized.onnx"
"""The 8-bit weights embed all glosses in about ten minutes of one core."""
BATCH = 64


def _texts() -> list[str]:
    files = (Path("/usr/share/wordnet", f"data.{part}") for part in ("noun", "verb", "adj", "adv"))
    lines = (line for file in files for line in file.read_text().splitlines())
    return [line.partition("|")[2].strip() for line in lines if not line.startswith(" ")]


def embed(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, at unit length. Texts of one length share a batch, so none is padded."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, WEIGHTS))
    tokens = [encoding.ids for encoding in tokenizer.compile().encode_batch(texts)]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), model.get_outputs()[0].shape[-1]), "float32")
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, -(-len(alike) // BATCH)):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[rows] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def glosses(start: int, stop: int) -> pa.RecordBatch:
    """There are 117,659, in a seeded random order, so that any range of rows is a fair sample."""
    kept = KEPT / "gloss-vectors.npy"
    if not kept.exists():
        np.save(kept, np.random.default_rng(0).permutation(embed(_texts())))
    return vector_batch(np.load(kept, mmap_mode="r")[start:stop])
