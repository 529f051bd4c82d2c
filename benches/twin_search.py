"""Beam search in plain PyTorch, with a KV cache, on a random model. It prints sentences a second.

python benches/twin_search.py --shape JSON --batches N --beam N [--device cuda] [--compile BACKEND]

Every translation has the shape's `length`, so no hypothesis ends and the host never waits for one.
"""

import argparse
import json
import time
from collections.abc import Callable

import torch
from shapes import Shape
from torch import Tensor
from torch.nn import functional
from twin_models import Layer, Transformer, padded_ids

Step = Callable[[Layer, Tensor, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def step_layer(
    layer: Layer, states: Tensor, past: Tensor, parents: Tensor, memory: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor]:
    """Takes `[beams, 1, width]`, and also returns the keys and values that the beams now have."""
    width = layer.shape.width
    query, new = layer.joined(states).split([width, 2 * width], -1)
    past = torch.cat([past[parents], new], 1)
    states = layer.close(0, states, layer.output(layer.attend([query, *past.chunk(2, -1)], None)))
    # A sentence's beams are its queries, so they share one copy of its keys.
    queries = layer.query(states).view(len(memory), -1, width)
    attended = layer.attend([queries, *memory.chunk(2, -1)], seen).reshape(states.shape)
    states = layer.close(1, states, layer.cross_output(attended))
    return layer.close(-1, states, layer.block(states)), past


def search(model: Transformer, step: Step, sources: Tensor, beam: int, length: int) -> Tensor:
    memory, seen = model.encode(sources)
    memories = [layer.memory(memory) for layer in model.decoder]
    count, device = len(sources), sources.device
    pasts = [memories[0].new_empty(count * beam, 0, memories[0].size(-1)) for _ in memories]
    tokens = torch.full((count * beam, 1), 2, device=device)
    parents = torch.arange(count * beam, device=device)
    firsts = parents[::beam, None]
    sums = torch.full((count, beam), -1e9, device=device)
    sums[:, 0] = 0
    for position in range(length):
        states = model.embed(tokens[:, -1:], position)
        for index, layer in enumerate(model.decoder):
            states, pasts[index] = step(layer, states, pasts[index], parents, memories[index], seen)
        logits = functional.linear(states, model.tokens.weight).view(count, beam, -1)
        scores = logits.log_softmax(-1, dtype=torch.float32) + sums[..., None]
        sums, chosen = scores.flatten(1).topk(beam)
        parents = (firsts + chosen // logits.size(-1)).flatten()
        tokens = torch.cat([tokens[parents], chosen.view(-1, 1) % logits.size(-1)], 1)
    return tokens[::beam].cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", required=True, type=lambda text: Shape(**json.loads(text)))
    parser.add_argument("--batches", required=True, type=int)
    parser.add_argument("--beam", required=True, type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", metavar="BACKEND", help="such as inductor")
    options = parser.parse_args()
    shape, device = options.shape, options.device
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    model = Transformer(shape).to(device, dtype).eval()
    step: Step = step_layer
    if options.compile:
        torch._dynamo.config.cache_size_limit = 64
        step = torch.compile(step_layer, backend=options.compile, dynamic=True)
    lengths = sorted(source for source, _ in shape.pair_lengths(options.batches))
    batches = [
        padded_ids(shape.vocabulary, lengths[start : start + shape.sentences]).to(device)
        for start in range(0, len(lengths), shape.sentences)
    ]

    with torch.inference_mode():
        # A new shape may be compiled anew, which must not be timed.
        for sources in batches if options.compile else batches[:1]:
            search(model, step, sources, options.beam, shape.length)
        started = time.perf_counter()
        for sources in batches:
            search(model, step, sources, options.beam, shape.length)
    print(json.dumps({"sentences_per_second": len(lengths) / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
