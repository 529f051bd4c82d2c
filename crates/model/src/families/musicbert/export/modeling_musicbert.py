"""MusicBERT (Zeng et al., 2021) for Transformers. Written by ferroseq; MIT or Apache-2.0.

A note is an octuple of eight ids, so `input_ids` are `[batch, 8n]` and states `[batch, n, width]`.
An octuple that starts with `<pad>` is padding. The weights have the original's names.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel
from transformers.activations import ACT2FN
from transformers.modeling_outputs import (
    BaseModelOutput,
    MaskedLMOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)

FIELDS = ("bar", "position", "instrument", "pitch", "duration", "velocity", "signature", "tempo")
# Field i has the ids from FIRST_IDS[i] up to FIRST_IDS[i + 1].
FIRST_IDS = (4, 260, 388, 517, 773, 901, 933, 1187, 1236)
PAD, EOS, MASK = 1, 2, 1236
IGNORED = -100


class MusicBertConfig(PretrainedConfig):  # type: ignore[misc]
    model_type = "musicbert"

    def __init__(self, **values: object) -> None:
        self.vocab_size: int = MASK + 1
        self.hidden_size: int = 512
        self.intermediate_size: int = 2048
        self.num_hidden_layers: int = 4
        self.num_attention_heads: int = 8
        self.max_position_embeddings: int = 8194
        self.hidden_act: str = "gelu"
        self.hidden_dropout_prob: float = 0.1
        self.attention_probs_dropout_prob: float = 0.1
        self.activation_dropout: float = 0.0
        self.classifier_dropout: float = 0.0
        # These fields are always read as <mask>.
        self.hidden_fields: list[str] = []
        # Whether a token is predicted among its own field's ids alone.
        self.field_softmax: bool = False
        # A line is classified by its "first" token, or by the "mean" of its notes.
        self.pooling: str = "first"
        # In regression, each target's "mean" and "deviation".
        self.target_scales: list[dict[str, float]] = []
        super().__init__(**{"tie_word_embeddings": False, "pad_token_id": PAD, **values})


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads = config.num_attention_heads
        self.dropout = config.attention_probs_dropout_prob
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        queries, keys, values = (  # [batch, heads, n, head width]
            project(states).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, visible[:, None, None], self.dropout if self.training else 0.0
        )
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config)
        self.self_attn_layer_norm = nn.LayerNorm(config.hidden_size)
        self.fc1 = nn.Linear(config.hidden_size, config.intermediate_size)
        self.fc2 = nn.Linear(config.intermediate_size, config.hidden_size)
        self.final_layer_norm = nn.LayerNorm(config.hidden_size)
        self.activation = ACT2FN[config.hidden_act]
        self.activation_dropout = nn.Dropout(config.activation_dropout)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        states = self.self_attn_layer_norm(states + self.dropout(self.self_attn(states, visible)))
        inner = self.activation_dropout(self.activation(self.fc1(states)))
        return self.final_layer_norm(states + self.dropout(self.fc2(inner)))


class OctupleEncoder(nn.Module):  # type: ignore[misc]
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.embed_tokens = nn.Embedding(config.vocab_size, width, PAD)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, width, PAD)
        self.downsampling = nn.Sequential(nn.Linear(len(FIELDS) * width, width))
        self.emb_layer_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.upsampling = nn.Sequential(nn.Linear(width, len(FIELDS) * width))

    def forward(self, octuples: Tensor, visible: Tensor) -> list[Tensor]:
        """The states before the first layer, and after each."""
        states = self.downsampling(self.embed_tokens(octuples).flatten(2))
        states = states + self.embed_positions(visible.cumsum(1) * visible + PAD)
        all_states = [self.dropout(self.emb_layer_norm(states)) * visible[..., None]]
        for layer in self.layers:
            all_states.append(layer(all_states[-1], visible))
        return all_states


class TokenHead(nn.Linear):  # type: ignore[misc]
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__(config.hidden_size, config.vocab_size)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = ACT2FN[config.hidden_act]
        self.layer_norm = nn.LayerNorm(config.hidden_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(self.layer_norm(self.activation(self.dense(tokens))))


class ClassificationHead(nn.Module):  # type: ignore[misc]
    def __init__(self, config: MusicBertConfig, is_linear: bool) -> None:
        super().__init__()
        self.dense = None if is_linear else nn.Linear(config.hidden_size, config.hidden_size)
        self.out_proj = nn.Linear(config.hidden_size, config.num_labels)
        self.dropout = nn.Dropout(config.classifier_dropout)

    def forward(self, states: Tensor) -> Tensor:
        if self.dense is not None:
            states = self.dense(self.dropout(states)).tanh()
        return self.out_proj(self.dropout(states))


def visible_octuples(input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """`[batch, n]`. The mask may have an entry for each token or for each octuple."""
    if input_ids.dim() != 2 or input_ids.shape[1] % len(FIELDS):
        raise ValueError(f"input_ids must be [batch, 8n], not {list(input_ids.shape)}")
    visible = input_ids[:, :: len(FIELDS)] != PAD
    if attention_mask is None:
        return visible
    step = len(FIELDS) if attention_mask.shape == input_ids.shape else 1
    return visible & attention_mask[:, ::step].bool()


def cross_entropy(logits: Tensor, labels: Tensor | None) -> Tensor | None:
    """The mean over the labels that are not ignored, or 0 if there is none."""
    if labels is None:
        return None
    total = functional.cross_entropy(
        logits.flatten(0, -2).float(), labels.flatten().long(), reduction="sum"
    )
    return total / (labels != IGNORED).sum().clamp(min=1)


class MusicBertPreTrainedModel(PreTrainedModel):  # type: ignore[misc]
    config_class = MusicBertConfig
    base_model_prefix = "encoder"
    _keys_to_ignore_on_load_unexpected = ["classification_heads"]

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
        elif isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.LayerNorm | nn.Linear):
            nn.init.zeros_(module.bias)


class MusicBertModel(MusicBertPreTrainedModel):
    """It holds the masked-token head too, so that whatever is saved is a whole MusicBERT."""

    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__(config)
        self.sentence_encoder = OctupleEncoder(config)
        self.lm_head = TokenHead(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.sentence_encoder.embed_tokens

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> BaseModelOutput:
        """An output can be indexed like a tuple, whatever `return_dict` says."""
        visible = visible_octuples(input_ids, attention_mask)
        octuples = input_ids.unflatten(1, (-1, len(FIELDS))).clone()
        for field in map(FIELDS.index, self.config.hidden_fields):
            ids = octuples[..., field]
            ids.masked_fill_((ids >= FIRST_IDS[field]) & (ids < FIRST_IDS[field + 1]), MASK)
        states = self.sentence_encoder(octuples, visible)
        keeps_all = output_hidden_states or self.config.output_hidden_states
        return BaseModelOutput(states[-1], tuple(states) if keeps_all else None)

    def tokens(self, states: Tensor) -> Tensor:
        """`[batch, 8n, width]`, as the original's `extract_features` gives."""
        return self.sentence_encoder.upsampling(states).view(len(states), -1, states.shape[-1])


class MusicBertForMaskedLM(MusicBertPreTrainedModel):
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__(config)
        self.encoder = MusicBertModel(config)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> MaskedLMOutput:
        """Logits are `[batch, 8n, ids]`. A label of -100 or `<pad>` asks for nothing."""
        output = self.encoder(input_ids, attention_mask, output_hidden_states)
        logits = self.encoder.lm_head(self.encoder.tokens(output.last_hidden_state))
        ids = torch.arange(logits.shape[-1], device=logits.device)
        allowed = ids != PAD
        if self.config.field_softmax:
            bounds = ids.new_tensor(FIRST_IDS)[:, None]
            allowed = ((ids >= bounds[:-1]) & (ids < bounds[1:])).repeat(logits.shape[1] // 8, 1)
            logits = logits.masked_fill(~allowed, torch.finfo(logits.dtype).min)
        if labels is not None:
            asked = allowed.expand_as(logits).gather(2, labels.clamp(min=0)[..., None].long())
            labels = labels.masked_fill(~asked[..., 0], IGNORED)
        return MaskedLMOutput(cross_entropy(logits, labels), logits, output.hidden_states)


class MusicBertForTokenClassification(MusicBertPreTrainedModel):
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__(config)
        self.encoder = MusicBertModel(config)
        self.classification_heads = nn.ModuleDict({"note_head": ClassificationHead(config, True)})
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> TokenClassifierOutput:
        """Logits are `[batch, n, classes]`, and labels `[batch, n]` with -100 for none."""
        output = self.encoder(input_ids, attention_mask, output_hidden_states)
        logits = self.classification_heads["note_head"](output.last_hidden_state)
        return TokenClassifierOutput(cross_entropy(logits, labels), logits, output.hidden_states)


class MusicBertForSequenceClassification(MusicBertPreTrainedModel):
    def __init__(self, config: MusicBertConfig) -> None:
        super().__init__(config)
        self.encoder = MusicBertModel(config)
        is_linear = config.pooling == "mean"
        self.head_name = "linear_probe" if is_linear else "sentence_classification_head"
        head = ClassificationHead(config, is_linear)
        self.classification_heads = nn.ModuleDict({self.head_name: head})
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
    ) -> SequenceClassifierOutput:
        """Logits are `[batch, classes]`, or in regression the targets in their own units."""
        output = self.encoder(input_ids, attention_mask, output_hidden_states)
        states = output.last_hidden_state
        visible = visible_octuples(input_ids, attention_mask)
        if self.config.pooling == "mean":
            is_note = (visible & (input_ids[:, :: len(FIELDS)] > EOS))[..., None]
            pooled = (states * is_note).sum(1) / is_note.sum(1).clamp(min=1)
        else:
            first = states[torch.arange(len(states)), visible.int().argmax(1)]
            pooled = self.encoder.tokens(first[:, None])[:, 0]
        logits = self.classification_heads[self.head_name](pooled)

        deviation = logits.new_ones(1)
        if self.config.problem_type == "regression" and self.config.target_scales:
            scales = [[scale["mean"], scale["deviation"]] for scale in self.config.target_scales]
            mean, deviation = logits.float().new_tensor(scales).T
            logits = mean + deviation * logits
        loss = None if labels is None else self.loss(logits.float(), labels, deviation)
        return SequenceClassifierOutput(loss, logits, output.hidden_states)

    def loss(self, logits: Tensor, labels: Tensor, deviation: Tensor) -> Tensor | None:
        # As Transformers' own classes do, this notes the problem in the configuration.
        if self.config.problem_type is None and self.config.num_labels == 1:
            self.config.problem_type = "regression"
        elif self.config.problem_type is None:
            number = "multi" if labels.is_floating_point() else "single"
            self.config.problem_type = f"{number}_label_classification"
        if self.config.problem_type == "regression":
            return ((logits - labels.view_as(logits)) / deviation).square().mean()
        if self.config.problem_type == "multi_label_classification":
            return functional.binary_cross_entropy_with_logits(logits, labels.float())
        return cross_entropy(logits, labels)
