"""Writes prefixes.txt from the non-breaking prefixes that sacremoses has.

A line has a language's names, its prefixes, and those that hold only before a number, separated by
tabs. A prefix with a full stop and a letter in it is left out, since a rule keeps its stop anyway.
"""

from pathlib import Path

from sacremoses import MosesTokenizer
from sacremoses.corpus import NonbreakingPrefixes

TABLE = Path(__file__).parents[1] / "src/text/tokenize/prefixes.txt"
names = NonbreakingPrefixes().available_langs
lines = []
for code in sorted(set(names.values())):
    moses = MosesTokenizer(code)
    numeric = set(moses.NUMERIC_ONLY_PREFIXES)
    columns = [{name for name in names if names[name] == code}]
    for prefixes in [set(moses.NONBREAKING_PREFIXES) - numeric, numeric]:
        single = (word for word in prefixes if len(word.split()) == 1 and word == word.strip())
        columns.append({word for word in single if not ("." in word and moses.isanyalpha(word))})
    lines.append("\t".join(" ".join(sorted(column)) for column in columns) + "\n")
TABLE.write_text("".join(lines), encoding="utf-8")
