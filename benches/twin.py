"""ferroseq's models in plain PyTorch, trained on random ids. It logs as fairseq does.

python benches/twin.py --shape JSON --updates N --log-interval N [--device cuda] [--compile]

On a GPU it has bf16 autocast; everywhere it has fused attention and fused Adam.
"""

import argparse
import json
import time

import torch
from shapes import DISTINCT_BATCHES, Shape
from torch import Tensor, nn
from torch.nn import functional

OCTUPLE_VOCABULARY, MASKED_SHARE, DROPOUT = 1237, 0.15, 0.1


class Layer(nn.Module):  # type: ignore[misc]
    """A post-norm layer of an encoder or, with `decodes`, of a decoder."""

    def __init__(self, shape: Shape, decodes: bool = False) -> None:
        super().__init__()
        width, self.shape, self.decodes = shape.width, shape, decodes
        self.joined, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        if decodes:
            self.query, self.memory = nn.Linear(width, width), nn.Linear(width, 2 * width)
            self.cross_output = nn.Linear(width, width)
        self.block = nn.Sequential(
            nn.Linear(width, shape.ffn_width),
            nn.ReLU() if shape.vocabulary else nn.GELU(),
            nn.Linear(shape.ffn_width, width),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + decodes))

    def attend(self, parts: list[Tensor], causal: bool) -> Tensor:
        heads = [part.unflatten(-1, (self.shape.heads, -1)).transpose(1, 2) for part in parts]
        rate = 0.0 if self.shape.vocabulary else DROPOUT
        mixed = functional.scaled_dot_product_attention(*heads, dropout_p=rate, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2)

    def close(self, index: int, residual: Tensor, branch: Tensor) -> Tensor:
        return self.norms[index](residual + functional.dropout(branch, DROPOUT))

    def forward(self, states: Tensor, memory: Tensor | None = None) -> Tensor:
        attended = self.attend(self.joined(states).chunk(3, -1), self.decodes)
        states = self.close(0, states, self.output(attended))
        if self.decodes:
            attended = self.attend([self.query(states), *self.memory(memory).chunk(2, -1)], False)
            states = self.close(1, states, self.cross_output(attended))
        return self.close(-1, states, self.block(states))


class Loss(nn.Module):  # type: ignore[misc]
    def forward(self, states: Tensor, weight: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        logits = functional.linear(states, weight).flatten(0, -2)
        return functional.cross_entropy(logits, targets.flatten(), label_smoothing=smoothing)


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens, self.loss = nn.Embedding(shape.vocabulary, shape.width), Loss()
        nn.init.normal_(self.tokens.weight, std=shape.width**-0.5)
        self.register_buffer("positions", torch.randn(shape.length, shape.width))
        self.encoder = nn.Sequential(*(Layer(shape) for _ in range(shape.layers)))
        self.decoder = nn.ModuleList(Layer(shape, True) for _ in range(shape.layers))

    def embed(self, ids: Tensor) -> Tensor:
        scale = self.tokens.embedding_dim**0.5
        return functional.dropout(self.tokens(ids) * scale + self.positions, DROPOUT)

    def forward(self, ids: Tensor) -> Tensor:
        memory, states = self.encoder(self.embed(ids)), self.embed(ids.roll(1, 1))
        for layer in self.decoder:
            states = layer(states, memory)
        return self.loss(states, self.tokens.weight, ids, 0.1)


class MusicBert(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.loss = shape.width, Loss()
        self.tokens, self.positions = (
            nn.Embedding(OCTUPLE_VOCABULARY, width),
            nn.Embedding(8194, width),
        )
        self.down, self.up = nn.Linear(8 * width, width), nn.Linear(width, 8 * width)
        layers = (Layer(shape) for _ in range(shape.layers))
        self.encoder = nn.Sequential(nn.LayerNorm(width), nn.Dropout(DROPOUT), *layers)
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.classes = nn.Linear(width, OCTUPLE_VOCABULARY, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        # A fixed number of masked tokens spares the device a wait, and the compiler a new shape.
        masked = torch.randperm(ids.numel(), device=ids.device)[: int(MASKED_SHARE * ids.numel())]
        shown = ids.flatten().index_fill(0, masked, OCTUPLE_VOCABULARY - 1).view(len(ids), -1, 8)
        states = self.down(self.tokens(shown).flatten(2)) + self.positions.weight[: shown.size(1)]
        tokens = self.up(self.encoder(states)).view(ids.numel(), -1)[masked]
        return self.loss(self.head(tokens), self.classes.weight, ids.flatten()[masked], 0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", required=True, type=lambda text: Shape(**json.loads(text)))
    parser.add_argument("--updates", required=True, type=int)
    parser.add_argument("--log-interval", required=True, type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    shape, device = options.shape, options.device
    model = (Transformer if shape.vocabulary else MusicBert)(shape).to(device)
    # Layers of one kind share their compiled code, so this takes seconds and not minutes.
    for module in model.modules():
        if options.compile and isinstance(module, Layer | Loss):
            module.compile(dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    size = (shape.sentences, shape.length * (1 if shape.vocabulary else 8))
    # Zipf's law, as in ferroseq's data. Drawing them beforehand costs the twin no time.
    frequencies = 1 / torch.arange(1, (shape.vocabulary or OCTUPLE_VOCABULARY) - 3)
    batches = [
        (4 + frequencies.multinomial(size[0] * size[1], replacement=True)).view(size).to(device)
        for _ in range(DISTINCT_BATCHES)
    ]

    started = time.perf_counter()
    for update in range(1, options.updates + 1):
        ids = batches[update % DISTINCT_BATCHES]
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(ids)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if update % options.log_interval == 0:
            record = {"loss": loss.item(), "wpb": ids.numel()}
            speed = options.log_interval * ids.numel() / (time.perf_counter() - started)
            print(json.dumps(record | {"wps": speed}), flush=True)
            started = time.perf_counter()


if __name__ == "__main__":
    main()
