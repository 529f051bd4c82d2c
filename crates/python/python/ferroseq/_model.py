"""A model that stays loaded."""

# mypy: no-implicit-reexport

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native
from ._commands import classify_flags, json_lines
from ._types import Octuples, Paths, Record, StrPath

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

    from . import _flags


def load(path: Paths, **flags: Unpack[_flags.Load]) -> Model:
    """Loads a checkpoint, an export, a fairseq .pt, or a model of Transformers as a folder or a hub
    name. A list of them is an ensemble."""
    return Model(path, **flags)


class Model:
    """A model of any family, on its device. Several threads may use it at once."""

    def __init__(self, path: Paths, **flags: Unpack[_flags.Load]) -> None:
        self._path = path
        # The keywords of the direction are read again by each call.
        kept = {
            name: list(value) if isinstance(value, Iterator | list) else value
            for name, value in flags.items()
        }
        self._loaded = _native.Model({"path": path, **kept})

    def __repr__(self) -> str:
        return f"<ferroseq.Model of {self._path!r}>"

    @property
    def settings(self) -> dict[str, Any]:
        """What the file says of the model and of its training, under the flags' names."""
        settings: dict[str, Any] = json.loads(self._loaded.settings())
        return settings

    @property
    def weights(self) -> Mapping[str, NDArray[np.float32]]:
        """The weights under fairseq's names. Each is a copy, read when it is asked for."""
        return Weights(self._loaded)

    @overload
    def translate(self, lines: str, **flags: Unpack[_flags.ModelTranslate]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def translate(
        self, lines: Iterable[str], **flags: Unpack[_flags.ModelTranslate]
    ) -> list[str]: ...
    def translate(
        self, lines: str | Iterable[str], **flags: Unpack[_flags.ModelTranslate]
    ) -> str | list[str]:
        """The translation of each line, as `ferroseq translate` prints it."""
        if isinstance(lines, str):
            return self._loaded.translate([lines], dict(flags))[0]
        return self._loaded.translate(lines, dict(flags))

    @overload
    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        per_token: Literal[False] = False,
        **flags: Unpack[_flags.ModelScore],
    ) -> NDArray[np.float64]: ...
    @overload
    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        per_token: Literal[True],
        **flags: Unpack[_flags.ModelScore],
    ) -> list[NDArray[np.float32]]: ...
    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        per_token: bool = False,
        **flags: Unpack[_flags.ModelScore],
    ) -> NDArray[np.float64] | list[NDArray[np.float32]]:
        """The natural logarithm of each target's probability, given its source.

        That is the sum over its tokens and its end, which `per_token` returns instead. A pair that
        is skipped for its length has NaN, or no tokens.
        """
        import numpy as np

        pairs = self._loaded.score(as_lines(sources), as_lines(targets), dict(flags))
        if per_token:
            return [np.array(tokens or [], np.float32) for tokens in pairs]
        return np.array([math.nan if tokens is None else sum(tokens) for tokens in pairs])

    def embed(
        self, song: StrPath | Octuples | None = None, **flags: Unpack[_flags.ModelEmbed]
    ) -> NDArray[np.float32]:
        """MusicBERT's vectors for a MIDI file or for rows of octuples: [notes, width], or with
        `pool` [bars, width] or [width]. HuBERT's for `audio`, `video` or both: [width], or with
        `frames` [frames, width]."""
        return self._loaded.embed(song, dict(flags))

    def classify(
        self, inputs: Paths | None = None, **flags: Unpack[_flags.ModelClassify]
    ) -> list[Record]:
        """As `ferroseq.classify`."""
        return json_lines(self._loaded.classify(classify_flags(inputs, flags)))

    def fill(
        self, inputs: StrPath | None = None, **flags: Unpack[_flags.ModelFill]
    ) -> list[Record]:
        """As `ferroseq.fill`."""
        return json_lines(self._loaded.fill({"inputs": inputs, **flags, "json": True}))


def as_lines(lines: Iterable[str]) -> Iterable[str]:
    """A str would be taken for a line to each character."""
    return [lines] if isinstance(lines, str) else lines


class Weights(Mapping[str, "NDArray[np.float32]"]):
    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._names = dict.fromkeys(model.weight_names())

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        if name not in self._names:
            raise KeyError(name)
        return self._model.weight(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<weights {list(self._names)}>"
