"""Trains ferroseq's models in plain PyTorch, on random ids. It logs as fairseq does.

python benches/twin.py --shape JSON --updates N --log-interval N [--device cuda] [--compile BACKEND]

On a GPU it has bf16 autocast; everywhere it has fused attention and fused Adam.
"""

import argparse
import json
import random
import time

import torch
from shapes import DISTINCT_BATCHES, Shape, batches_of
from torch import Tensor
from twin_models import (
    OCTUPLE_VOCABULARY,
    Layer,
    Loss,
    MusicBert,
    Transformer,
    padded_ids,
    zipf_ids,
)


def draw_batches(shape: Shape, updates: int) -> list[tuple[list[Tensor], int]]:
    """Each one's inputs, and its tokens as fairseq counts them: the targets', without padding."""
    if not shape.vocabulary:
        tokens = shape.sentences * shape.length * 8
        ids = [zipf_ids(OCTUPLE_VOCABULARY, tokens) for _ in range(DISTINCT_BATCHES)]
        return [([batch.view(shape.sentences, -1)], tokens) for batch in ids]
    batches = []
    for pairs in batches_of(shape.pair_lengths(updates), shape.sentences * shape.length):
        sources, targets = (list(side) for side in zip(*pairs, strict=True))
        inputs = [padded_ids(shape.vocabulary, lengths) for lengths in (sources, targets)]
        batches.append((inputs, sum(targets)))
    random.Random(3).shuffle(batches)
    return batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", required=True, type=lambda text: Shape(**json.loads(text)))
    parser.add_argument("--updates", required=True, type=int)
    parser.add_argument("--log-interval", required=True, type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", metavar="BACKEND", help="such as inductor")
    options = parser.parse_args()
    shape, device = options.shape, options.device
    model = (Transformer if shape.vocabulary else MusicBert)(shape).to(device)
    # Layers of one kind share their compiled code, so this takes seconds and not minutes.
    for module in model.modules():
        if options.compile and isinstance(module, Layer | Loss):
            module.compile(backend=options.compile, dynamic=bool(shape.vocabulary))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    # Drawing and uploading them beforehand costs the twin no time.
    batches = [
        ([ids.to(device) for ids in inputs], tokens)
        for inputs, tokens in draw_batches(shape, options.updates)
    ]

    def differentiate(inputs: list[Tensor]) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(*inputs)
        loss.backward()
        return loss

    if options.compile:
        # A new shape may be compiled anew, which must neither be timed nor fall back on eager code.
        torch._dynamo.config.cache_size_limit = 64
        for inputs, _ in batches:
            differentiate(inputs)
        optimizer.zero_grad()

    started, counted = time.perf_counter(), 0
    for update in range(1, options.updates + 1):
        inputs, tokens = batches[update % len(batches)]
        loss = differentiate(inputs)
        optimizer.step()
        optimizer.zero_grad()
        counted += tokens
        if update % options.log_interval == 0:
            record = {"loss": loss.item(), "wpb": counted / options.log_interval}
            speed = counted / (time.perf_counter() - started)
            print(json.dumps(record | {"wps": speed}), flush=True)
            started, counted = time.perf_counter(), 0


if __name__ == "__main__":
    main()
