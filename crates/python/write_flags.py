"""Prints _flags.py, the keywords of the installed package's functions, for type checkers.

python crates/python/write_flags.py > crates/python/python/ferroseq/_flags.py
"""

import inspect
import operator

import ferroseq
from ferroseq import _native

FUNCTIONS = (
    "preprocess train validate generate score average export embed classify fill tokenizer.train"
    " tokenizer.encode tokenizer.decode midi.tokens midi.encode speech.manifest speech.features"
    " speech.kmeans speech.labels load Model.translate Model.score Model.embed Model.classify"
    " Model.fill"
)
HEADER = '''"""The keywords, for type checkers. write_flags.py writes them from the flags."""

# mypy: no-implicit-reexport

from typing import TypedDict

from ._types import StrPath, Value'''


def typed_dict(function: str) -> str:
    # Results always come as dicts, so --json is not the caller's to give.
    taken = {"json", *inspect.signature(operator.attrgetter(function)(ferroseq)).parameters}
    name = "".join(part.capitalize() for part in function.split("."))
    keywords = [pair for pair in _native.keywords_of(function) if pair[0] not in taken]
    fields = [f"    {keyword}: {annotation} | None" for keyword, annotation in keywords]
    return "\n".join([f"class {name}(TypedDict, total=False):", *fields])


if __name__ == "__main__":
    print(HEADER, *map(typed_dict, FUNCTIONS.split()), sep="\n\n\n")
