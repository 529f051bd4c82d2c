//! The flags that shape a model. What is not given comes from the architecture.

use crate::Settings;

/// fairseq's model flags.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Model")]
#[allow(rustdoc::broken_intra_doc_links, reason = "the comments are the help text")]
#[non_exhaustive]
pub struct ArchitectureOptions {
    /// The defaults of the flags below: transformer, transformer_tiny, transformer_iwslt_de_en,
    /// transformer_wmt_en_de[_big[_t2t]], transformer_vaswani_wmt_en_{de,fr}_big,
    /// musicbert_{tiny,mini,small,medium,base,large}, hubert or av_hubert
    #[arg(short, long, value_name = "NAME")]
    pub arch: Option<String>,
    /// Encoder depth
    #[arg(long, value_name = "N")]
    pub encoder_layers: Option<usize>,
    /// Encoder width
    #[arg(long, value_name = "N")]
    pub encoder_embed_dim: Option<usize>,
    /// Width of the encoder's feed-forward blocks
    #[arg(long, value_name = "N")]
    pub encoder_ffn_embed_dim: Option<usize>,
    /// Encoder attention heads
    #[arg(long, value_name = "N")]
    pub encoder_attention_heads: Option<usize>,
    /// Normalise before each encoder sublayer instead of after it
    #[arg(long)]
    pub encoder_normalize_before: bool,
    /// Learn the encoder's positions instead of using sinusoids
    #[arg(long)]
    pub encoder_learned_pos: bool,
    /// Decoder depth
    #[arg(long, value_name = "N")]
    pub decoder_layers: Option<usize>,
    /// Decoder width
    #[arg(long, value_name = "N")]
    pub decoder_embed_dim: Option<usize>,
    /// Width of the decoder's feed-forward blocks
    #[arg(long, value_name = "N")]
    pub decoder_ffn_embed_dim: Option<usize>,
    /// Decoder attention heads
    #[arg(long, value_name = "N")]
    pub decoder_attention_heads: Option<usize>,
    /// Normalise before each decoder sublayer instead of after it
    #[arg(long)]
    pub decoder_normalize_before: bool,
    /// Learn the decoder's positions instead of using sinusoids
    #[arg(long)]
    pub decoder_learned_pos: bool,
    /// Only the decoder's own width is supported
    #[arg(long, value_name = "N", hide = true)]
    pub decoder_output_dim: Option<usize>,
    /// Only the decoder's own width is supported
    #[arg(long, value_name = "N", hide = true)]
    pub decoder_input_dim: Option<usize>,
    /// Leave out the norm that closes a pre-norm decoder
    #[arg(long)]
    pub no_decoder_final_norm: bool,
    /// relu, gelu, gelu_accurate (the tanh form) or swish
    #[arg(long, value_name = "NAME")]
    pub activation_fn: Option<String>,
    /// Dropout of the embeddings and of each sublayer's output
    #[arg(long, value_name = "RATE")]
    pub dropout: Option<f64>,
    /// Dropout of the attention weights
    #[arg(long, value_name = "RATE")]
    pub attention_dropout: Option<f64>,
    /// Dropout inside the feed-forward blocks
    #[arg(long, alias = "relu-dropout", value_name = "RATE")]
    pub activation_dropout: Option<f64>,
    /// Tie the decoder's embedding to its output projection
    #[arg(long)]
    pub share_decoder_input_output_embed: bool,
    /// Tie both embeddings and the output projection; needs a joined dictionary
    #[arg(long)]
    pub share_all_embeddings: bool,
    /// Normalise the embeddings
    #[arg(long)]
    pub layernorm_embedding: bool,
    /// Do not multiply the embeddings by the root of the width
    #[arg(long)]
    pub no_scale_embedding: bool,
    /// Add no positions to the embeddings
    #[arg(long)]
    pub no_token_positional_embeddings: bool,
    /// Save memory by running each layer again in the backward pass; the result is the same
    #[arg(long, alias = "offload-activations")]
    pub checkpoint_activations: bool,
    /// The longest source sentence, in tokens [default: 1024]
    #[arg(long, value_name = "N")]
    pub max_source_positions: Option<usize>,
    /// The longest target sentence, in tokens [default: 1024]
    #[arg(long, value_name = "N")]
    pub max_target_positions: Option<usize>,
    /// LoRA: freeze the model that is fine-tuned, and train adapters of this rank; 16 is usual
    #[arg(long, value_name = "N")]
    pub lora_rank: Option<usize>,
    /// LoRA: an adapter's output is multiplied by this over the rank [default: 32]
    #[arg(long, value_name = "X")]
    pub lora_alpha: Option<f64>,
    /// LoRA: the layers that get an adapter [default: q_proj,k_proj,v_proj,out_proj,fc1,fc2]
    #[arg(long, value_name = "NAMES")]
    pub lora_targets: Option<String>,
    /// MusicBERT: the longest input, in tokens [default: --tokens-per-sample]
    #[arg(long, value_name = "N")]
    pub max_positions: Option<usize>,
    /// MusicBERT: dropout inside the classification head
    #[arg(long, value_name = "RATE")]
    pub pooler_dropout: Option<f64>,
    /// MusicBERT: start with near values alike, and with heads that attend to near notes; a small model learns far sooner
    #[arg(long)]
    pub structured_init: bool,
}

impl ArchitectureOptions {
    /// The flags that were given.
    pub fn settings(&self) -> Settings {
        Settings::given(self)
    }
}
