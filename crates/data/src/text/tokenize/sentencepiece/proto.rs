//! The fields of Google's `sentencepiece_model.proto` that are used here, under its names.
//!
//! It is proto2: an absent field has the default that is declared for it, which the method of the
//! field's name applies.

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

/// Twice the pieces of the largest vocabulary in use.
const MAX_FIELDS: usize = 2_000_000;

// The values of `PieceProto::kind`.
pub(super) const NORMAL: i32 = 1;
pub(super) const UNKNOWN: i32 = 2;
pub(super) const CONTROL: i32 = 3;
pub(super) const USER_DEFINED: i32 = 4;
pub(super) const BYTE: i32 = 6;

// The values of `TrainerSpec::model_type`.
pub(super) const UNIGRAM: i32 = 1;
pub(super) const BPE: i32 = 2;
pub(super) const WORD: i32 = 3;
pub(super) const CHAR: i32 = 4;

/// A whole `.model`. Its inner messages stay encoded, so that an error can name the damaged one.
#[derive(Message)]
pub(super) struct ModelProto {
    /// Each is a [`PieceProto`].
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub(super) pieces: Vec<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub(super) trainer_spec: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub(super) normalizer_spec: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub(super) denormalizer_spec: Option<Vec<u8>>,
}

impl ModelProto {
    /// `None` if `bytes` are malformed or have too many fields.
    pub(super) fn decode_within_limit(bytes: &[u8]) -> Option<Self> {
        // An empty piece takes 2 bytes in the file and 24 in memory, so count before allocating.
        let mut unread = bytes;
        for _ in 0..MAX_FIELDS {
            if unread.is_empty() {
                break;
            }
            let (tag, wire_type) = decode_key(&mut unread).ok()?;
            skip_field(wire_type, tag, &mut unread, DecodeContext::default()).ok()?;
        }
        if unread.is_empty() { Self::decode(bytes).ok() } else { None }
    }
}

/// `ModelProto.SentencePiece`.
#[derive(Message)]
pub(super) struct PieceProto {
    #[prost(string, optional, tag = "1")]
    pub(super) piece: Option<String>,
    #[prost(float, optional, tag = "2")]
    pub(super) score: Option<f32>,
    /// `type` in the original.
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) kind: Option<i32>,
}

#[derive(Message)]
pub(super) struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) model_type: Option<i32>,
    #[prost(int32, optional, tag = "4", default = "8000")]
    pub(super) vocab_size: Option<i32>,
    #[prost(bool, optional, tag = "24")]
    pub(super) treat_whitespace_as_suffix: Option<bool>,
    #[prost(bool, optional, tag = "35")]
    pub(super) byte_fallback: Option<bool>,
}

#[derive(Message)]
pub(super) struct NormalizerSpec {
    /// A string, but proto2 does not promise that it is UTF-8.
    #[prost(bytes = "vec", optional, tag = "1")]
    pub(super) name: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub(super) precompiled_charsmap: Option<Vec<u8>>,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub(super) add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub(super) remove_extra_whitespaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub(super) escape_whitespaces: Option<bool>,
}

#[test]
fn a_model_with_too_many_fields_is_refused() {
    let empty_pieces = |count| b"\x0A\0".repeat(count);
    assert!(ModelProto::decode_within_limit(&empty_pieces(MAX_FIELDS)).is_some());
    assert!(ModelProto::decode_within_limit(&empty_pieces(MAX_FIELDS + 1)).is_none());
}
