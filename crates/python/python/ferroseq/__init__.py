"""ferroseq's commands as functions, and its models as objects.

    model = ferroseq.load("checkpoints/checkpoint_best.safetensors")
    model.translate(["A dog runs."], beam=5)

A function's keywords are its command's flags, with underscores: `ferroseq COMMAND --help`
describes them.
"""

from . import midi, speech, tokenizer
from ._commands import (
    average,
    classify,
    embed,
    export,
    fill,
    generate,
    inspect,
    preprocess,
    validate,
)
from ._model import Model, load
from ._native import VERSION as _VERSION
from ._run import Checkpoint, Run
from ._scores import Scores, score
from ._training import hydra_train, train

__version__ = _VERSION

__all__ = [
    "Checkpoint",
    "Model",
    "Run",
    "Scores",
    "average",
    "classify",
    "embed",
    "export",
    "fill",
    "generate",
    "hydra_train",
    "inspect",
    "load",
    "midi",
    "preprocess",
    "score",
    "speech",
    "tokenizer",
    "train",
    "validate",
]
