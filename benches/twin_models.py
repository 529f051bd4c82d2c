"""ferroseq's models in plain PyTorch, with fused attention."""

import torch
from shapes import Shape
from torch import Tensor, nn
from torch.nn import functional

PAD, POSITIONS = 1, 1024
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

    def attend(self, parts: list[Tensor], seen: Tensor | None, causal: bool = False) -> Tensor:
        heads = [part.unflatten(-1, (self.shape.heads, -1)).transpose(1, 2) for part in parts]
        rate = 0.0 if self.shape.vocabulary else DROPOUT
        mixed = functional.scaled_dot_product_attention(
            *heads, seen, dropout_p=rate, is_causal=causal
        )
        return mixed.transpose(1, 2).flatten(2)

    def close(self, index: int, residual: Tensor, branch: Tensor) -> Tensor:
        return self.norms[index](residual + functional.dropout(branch, DROPOUT, self.training))

    def forward(
        self, states: Tensor, seen: Tensor | None = None, memory: Tensor | None = None
    ) -> Tensor:
        """`seen` marks the source's tokens. A target's padding is hidden by the causal mask."""
        own = None if self.decodes else seen
        attended = self.attend(self.joined(states).chunk(3, -1), own, self.decodes)
        states = self.close(0, states, self.output(attended))
        if self.decodes:
            attended = self.attend([self.query(states), *self.memory(memory).chunk(2, -1)], seen)
            states = self.close(1, states, self.cross_output(attended))
        return self.close(-1, states, self.block(states))


class Loss(nn.Module):  # type: ignore[misc]
    def forward(self, states: Tensor, weight: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        logits = functional.linear(states, weight).flatten(0, -2)
        return functional.cross_entropy(
            logits, targets.flatten(), ignore_index=PAD, label_smoothing=smoothing
        )


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens, self.loss = nn.Embedding(shape.vocabulary, shape.width), Loss()
        nn.init.normal_(self.tokens.weight, std=shape.width**-0.5)
        self.register_buffer("positions", torch.randn(POSITIONS, shape.width))
        self.encoder = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.decoder = nn.ModuleList(Layer(shape, True) for _ in range(shape.layers))

    def embed(self, ids: Tensor, first: int = 0) -> Tensor:
        positions = self.positions[first : first + ids.size(1)]
        states = self.tokens(ids) * self.tokens.embedding_dim**0.5 + positions
        return functional.dropout(states, DROPOUT, self.training)

    def encode(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """The memory, and which of its rows are seen."""
        memory, seen = self.embed(sources), (sources != PAD)[:, None, None]
        for layer in self.encoder:
            memory = layer(memory, seen)
        return memory, seen

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        memory, seen = self.encode(sources)
        states = self.embed(targets.roll(1, 1))
        for layer in self.decoder:
            states = layer(states, seen, memory)
        return self.loss(states, self.tokens.weight, targets, 0.1)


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


def zipf_ids(vocabulary: int, count: int) -> Tensor:
    """As in ferroseq's data."""
    return 4 + (1 / torch.arange(1, vocabulary - 3)).multinomial(count, replacement=True)


def padded_ids(vocabulary: int, lengths: list[int]) -> Tensor:
    ids = zipf_ids(vocabulary, len(lengths) * max(lengths)).view(len(lengths), -1)
    return ids.masked_fill(torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None], PAD)
