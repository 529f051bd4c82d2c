"""Writes a model of Transformers that has a published one's shape and size of vocabulary, with
random weights and with pieces learned from some text.

python benches/random_models.py opus|nllb FOLDER SOURCES TARGETS
"""

import json
import sys
from itertools import islice, product
from pathlib import Path

import transformers

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/fixtures/pretrained"))

import vocabularies  # noqa: E402

# Pairs of these fill up a vocabulary.
UNUSED = [chr(0x4E00 + number) for number in range(512)]


def opus(corpus: vocabularies.Corpus, folder: Path) -> transformers.PretrainedConfig:
    """The class's defaults are OPUS-MT's vocabulary and its special ids."""
    config = transformers.MarianConfig(
        **sizes(layers=6, width=512, heads=8),
        activation_function="swish",
        scale_embedding=True,
        max_position_embeddings=512,
    )
    vocabularies.marian(corpus, folder, [])
    *tokens, pad = json.loads((folder / "vocab.json").read_text(encoding="utf-8"))
    unused = islice(map("".join, product(UNUSED, repeat=2)), config.vocab_size - len(tokens) - 1)
    vocabularies.write_ids(folder / "vocab.json", [*tokens, *unused, pad])
    return config


def nllb(corpus: vocabularies.Corpus, folder: Path) -> transformers.PretrainedConfig:
    config = transformers.M2M100Config(**sizes(layers=12, width=1024, heads=16), vocab_size=256_206)
    vocabularies.nllb(corpus, folder)
    transformers.NllbTokenizer.from_pretrained(folder).save_pretrained(folder)
    pipeline = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    ids = pipeline["model"]["vocab"]
    ids |= {token["content"]: token["id"] for token in pipeline["added_tokens"]}
    merges = list(islice(product(UNUSED, repeat=2), config.vocab_size - len(ids) - len(UNUSED)))
    for token in [*UNUSED, *map("".join, merges)]:
        ids[token] = len(ids)
    pipeline["model"]["merges"] += merges
    vocabularies.write_json(folder / "tokenizer.json", pipeline)
    return config


def sizes(layers: int, width: int, heads: int) -> dict[str, int]:
    each = {"layers": layers, "ffn_dim": 4 * width, "attention_heads": heads}
    both = {f"{side}_{key}": size for side in ["encoder", "decoder"] for key, size in each.items()}
    return both | {"d_model": width}


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir()
    sources, targets = (Path(path).read_text("utf-8").splitlines() for path in sys.argv[3:])
    describe = {"opus": opus, "nllb": nllb}[sys.argv[1]]
    config = describe(vocabularies.Corpus(sources, targets, 8000), folder)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
