"""The code blocks of README.md and docs/, and the table that they speak of."""

import re

import numpy as np
import pyarrow as pa

from harness.locations import ROOT

TABLE = re.compile(r"(?:s3://bucket/|/data/)?(\w+\.lance)\b")


def blocks(page: str, language: str) -> list[str]:
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} example"
    return found


def located(code: str, folder: object) -> str:
    """The code, with its tables in `folder`."""
    return TABLE.sub(lambda table: f"{folder}/{table[1]}", code)


def rows(count: int = 1000) -> pa.Table:
    ids = np.arange(count)
    vectors = np.random.default_rng(0).normal(size=3 * count).astype("float32")
    return pa.table(
        {
            "id": ids,
            "label": [f"label {row % 9}" for row in ids],
            "amount": ids % 50,
            "year": 2015 + ids % 10,
            "text": [f"{('red', 'grey')[row % 2]} {('fox', 'hen', 'owl')[row % 3]}" for row in ids],
            "embedding": pa.FixedSizeListArray.from_arrays(vectors, 3),
        }
    )
