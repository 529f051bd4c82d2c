//! A `tokenizer.json` for a folder that has only the older files, as Transformers would make it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::added_tokens::{added_token, added_tokens, content, listed_specials, pipeline_tokens};
use super::class::{MBART50_LANGUAGES, TokenizerClass};
use super::files::{PIECES, VOCABULARY, damaged};
use crate::text::dictionary::SPECIALS;
use crate::text::tokenize::sentencepiece::{PieceList, SPACE};
use crate::{InputError, Result, UNK};

/// The pipeline's `added_tokens`: the `specials`, and whatever the `config` adds.
fn with_ids(specials: impl Iterator<Item = (String, usize)>, config: &Value) -> Value {
    let mut tokens: BTreeMap<_, _> =
        specials.map(|(token, id)| (id as u32, added_token(&token, true))).collect();
    for (id, token) in added_tokens(config) {
        if let Some(text) = content(token) {
            tokens.insert(id, added_token(text, token["special"] == true));
        }
    }
    pipeline_tokens(tokens)
}

/// BART's byte-level BPE.
pub(super) fn of_merges(vocabulary: &[u8], merges: &[u8], config: &Value) -> Result<Value> {
    let ids: BTreeMap<String, usize> =
        serde_json::from_slice(vocabulary).map_err(|cause| damaged(VOCABULARY, cause))?;
    let merges = std::str::from_utf8(merges).map_err(|cause| damaged("merges.txt", cause))?;
    let lines = merges.lines().map(str::trim);
    let merges: Vec<_> =
        lines.filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    // A file that is cut short would split text into other tokens, and nothing else would tell.
    let made: HashSet<String> = merges.iter().map(|merge| merge.replace(' ', "")).collect();
    let is_basic = |token: &str| {
        token.chars().count() == 1 || token.starts_with('<') || token.starts_with("madeupword")
    };
    if let Some(token) = ids.keys().find(|token| !is_basic(token) && !made.contains(*token)) {
        return Err(damaged("merges.txt", format!("no line makes the token {token:?}")));
    }
    let specials = SPECIALS.into_iter().chain(["<mask>"]);
    let specials = specials.filter_map(|token| Some((token.to_owned(), *ids.get(token)?)));
    let adds_space = config["add_prefix_space"] == true;
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true});
    Ok(json!({
        "version": "1.0",
        "added_tokens": with_ids(specials, config),
        "pre_tokenizer": bytes,
        "post_processor": {
            "type": "RobertaProcessing", "sep": ["</s>", 2], "cls": ["<s>", 0],
            "trim_offsets": true, "add_prefix_space": adds_space,
        },
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }))
}

/// Every way to make a piece of two others, in the order of the pieces.
fn merges_of(pieces: &[(String, f32)]) -> Vec<[&str; 2]> {
    let ids: HashMap<&str, usize> =
        pieces.iter().enumerate().map(|(id, (piece, _))| (&**piece, id)).collect();
    let mut merges = Vec::new();
    for (piece, _) in pieces {
        let splits =
            piece.char_indices().skip(1).map(|(at, _)| <[&str; 2]>::from(piece.split_at(at)));
        merges.extend(splits.filter(|parts| parts.iter().all(|part| ids.contains_key(part))));
    }
    merges
}

/// NLLB's BPE or mBART-50's unigram model. Their ids are fairseq's: its four special symbols in the
/// place of SentencePiece's three, then the pieces, the languages and `<mask>`.
pub(super) fn of_sentencepiece(
    class: TokenizerClass,
    model: &[u8],
    config: &Value,
) -> Result<Value> {
    let list = PieceList::parse(model).map_err(|error| error.within(PIECES))?;
    let mut pieces: Vec<_> = SPECIALS.map(|special| (special.to_owned(), 0.0)).into();
    pieces.extend(list.scored().skip(3).map(|(piece, score)| (piece.to_owned(), score)));
    let ordinary = SPECIALS.len()..pieces.len();

    let numbered = added_tokens(config).split_off(&(ordinary.end as u32));
    let later: Vec<&str> = match class {
        TokenizerClass::Mbart50 => MBART50_LANGUAGES.split_whitespace().chain(["<mask>"]).collect(),
        _ if !numbered.is_empty() => numbered.into_values().filter_map(content).collect(),
        _ => listed_specials(config).chain(["<mask>"]).collect(),
    };
    if later.len() == 1 {
        return Err(InputError::new(
            "the tokenizer does not list its languages",
            "copy the model's tokenizer.json into the folder",
        ));
    }
    pieces.extend(later.into_iter().map(|token| (token.to_owned(), 0.0)));
    let specials = pieces.iter().enumerate().filter(|(id, _)| !ordinary.contains(id));
    let added = with_ids(specials.map(|(id, (token, _))| (token.clone(), id)), config);

    let model = if class == TokenizerClass::Mbart50 {
        json!({"type": "Unigram", "unk_id": UNK, "vocab": pieces})
    } else {
        let ids: BTreeMap<_, _> = pieces.iter().map(|(piece, _)| piece).zip(0..).collect();
        let merges: Vec<_> =
            merges_of(&pieces[ordinary]).iter().map(|pair| pair.join(" ")).collect();
        json!({"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "vocab": ids, "merges": merges})
    };
    let mut normalizers = Vec::new();
    if !list.charsmap().is_empty() {
        let table = BASE64_STANDARD.encode(list.charsmap());
        normalizers.push(json!({"type": "Precompiled", "precompiled_charsmap": table}));
    }
    normalizers.push(json!({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}));
    let spaces = json!({"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always", "split": true});
    Ok(json!({
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": spaces,
        "decoder": spaces,
        "model": model,
    }))
}
