//! Changing a pre-trained tokenizer so that Transformers still loads it: adding tokens and pieces, and
//! dropping those that the user's languages do not need.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde_json::{Value, json};

use super::added_tokens::{added_token, added_tokens, content, pipeline_tokens};
use super::class::m2m100_tags;
use super::files::{CONFIG, PIPELINE, VOCABULARY};
use super::learning::TokenCounts;
use super::spelling::to_symbol;
use super::splitter::Splitter;
use super::{PretrainedConfig, PretrainedTokenizer, TokenizerClass};
use crate::text::dictionary::SPECIALS;
use crate::text::tokenize::sentencepiece::{PieceList, SPACE};
use crate::{Result, Sides, Tokenizer};

/// Characters are kept or dropped in blocks of this many, about the size of an alphabet's.
const BLOCK: u32 = 128;
/// Latin letters and BART's bytes, punctuation and currency signs, and SentencePiece's space.
const COMMON_BLOCKS: [u32; 6] = [0, 1, 2, 0x2000 / BLOCK, 0x2080 / BLOCK, SPACE as u32 / BLOCK];

/// Tokens in the order of their ids.
struct Vocabulary {
    tokens: Vec<String>,
    known: HashSet<String>,
}

impl Vocabulary {
    fn new(tokens: &[String]) -> Self {
        let mut known = HashSet::default();
        let distinct =
            tokens.iter().filter(|token| !token.is_empty() && known.insert((*token).clone()));
        Self { tokens: distinct.cloned().collect(), known }
    }

    /// Returns whether it is new.
    fn add(&mut self, token: &str) -> bool {
        if !self.known.insert(token.to_owned()) {
            return false;
        }
        // CTranslate2 takes Marian's last row for that of <pad>.
        let ends_in_pad = self.tokens.last().is_some_and(|last| last == "<pad>");
        self.tokens.insert(self.tokens.len() - usize::from(ends_in_pad), token.to_owned());
        true
    }

    /// Puts a `token` straight after the special ones at the start.
    fn move_forward(&mut self, token: &str) {
        self.tokens.retain(|other| other != token);
        let specials = self.tokens.iter().take_while(|other| SPECIALS.contains(&other.as_str()));
        self.tokens.insert(specials.count(), token.to_owned());
    }

    fn retain(&mut self, kept: &HashSet<String>) {
        self.tokens.retain(|token| kept.contains(token));
        self.known.retain(|token| kept.contains(token));
    }
}

/// Both sides of a tokenizer, taken apart.
pub(crate) struct Editor {
    config: Sides<PretrainedConfig>,
    settings: Value,
    /// The `tokenizer.json`, less its model's pieces.
    pipeline: Option<Value>,
    /// By the name of their file, which both sides may share.
    splitters: BTreeMap<&'static str, Splitter>,
    vocabularies: BTreeMap<&'static str, Vocabulary>,
    /// The tokens that the text is cut at first, with their flags.
    added: BTreeMap<String, Value>,
    languages: Vec<String>,
    origins: BTreeMap<String, Vec<String>>,
}

fn splitter_file(config: &PretrainedConfig) -> &'static str {
    if config.class.has_pipeline() { PIPELINE } else { config.pieces_file() }
}

impl Editor {
    pub(crate) fn new(tokenizers: Sides<&PretrainedTokenizer>) -> Result<Self> {
        let PretrainedConfig { class, files, origins, .. } = &tokenizers.source.config;
        let mut editor = Self {
            config: tokenizers.map(|tokenizer| tokenizer.config.clone()),
            settings: files.json(CONFIG)?,
            pipeline: class.has_pipeline().then(|| files.json(PIPELINE)).transpose()?,
            splitters: BTreeMap::new(),
            vocabularies: BTreeMap::new(),
            added: BTreeMap::new(),
            languages: tokenizers
                .source
                .languages()
                .iter()
                .filter_map(|code| class.tag(code))
                .collect(),
            origins: origins.clone(),
        };
        for tokenizer in tokenizers {
            let name = splitter_file(&tokenizer.config);
            if !editor.splitters.contains_key(name) {
                let splitter = match &mut editor.pipeline {
                    Some(pipeline) => Splitter::of_pipeline(&pipeline["model"])?,
                    None => Splitter::Pieces(PieceList::parse(files.get(name)?)?),
                };
                editor.splitters.insert(name, splitter);
            }
            let vocabulary = editor.vocabularies.entry(tokenizer.config.vocabulary_file());
            vocabulary.or_insert_with(|| Vocabulary::new(&tokenizer.tokens));
        }
        let of_pipeline = editor.pipeline.iter().filter_map(|all| all["added_tokens"].as_array());
        for token in added_tokens(&editor.settings).into_values().chain(of_pipeline.flatten()) {
            editor.added.extend(content(token).map(|text| (text.to_owned(), token.clone())));
        }
        Ok(editor)
    }

    fn is_ordinary(&self, token: &str) -> bool {
        !SPECIALS.contains(&token)
            && !self.added.contains_key(token)
            && !self.languages.iter().any(|tag| tag == token)
    }

    /// Notes that the rows of a new `token` should start as the mean of its `parts`'.
    fn note_origins(&mut self, token: &str, parts: &[String]) {
        let earliest = |part: &String| {
            let symbol = to_symbol(part).into_owned();
            self.origins.get(&symbol).cloned().unwrap_or_else(|| vec![symbol])
        };
        let origins = parts.iter().flat_map(earliest).collect();
        self.origins.insert(to_symbol(token).into_owned(), origins);
    }

    fn add_token(&mut self, token: &str, parts: &[String]) {
        let mut is_new = false;
        for vocabulary in self.vocabularies.values_mut() {
            is_new |= vocabulary.add(token);
        }
        if is_new {
            self.note_origins(token, parts);
        }
    }

    /// Adds a symbol that stays whole, and is printed.
    pub(crate) fn add_symbol(&mut self, symbol: &str) {
        self.add_token(symbol, &[]);
        self.added.entry(symbol.to_owned()).or_insert_with(|| added_token(symbol, false));
        // Transformers spells the target with the source's id for it, so both must have the same.
        if self.vocabularies.len() > 1 {
            self.vocabularies.values_mut().for_each(|vocabulary| vocabulary.move_forward(symbol));
        }
    }

    /// Adds a language's `tag`, whose rows start as those of a `related` one.
    pub(crate) fn add_language(&mut self, tag: &str, related: Option<String>) {
        self.add_token(tag, related.as_slice());
        self.languages.push(tag.to_owned());
        if self.config.source.class == TokenizerClass::Marian {
            return;
        }
        self.added.insert(tag.to_owned(), added_token(tag, true));
        for key in ["additional_special_tokens", "extra_special_tokens"] {
            if let Some(listed) = self.settings.get_mut(key).and_then(Value::as_array_mut) {
                listed.push(tag.into());
            }
        }
    }

    /// What one side is made of, and the tokens that it knows.
    fn side(&mut self, config: &PretrainedConfig) -> (&mut Splitter, &mut Vocabulary) {
        let splitter = self.splitters.get_mut(splitter_file(config));
        splitter
            .zip(self.vocabularies.get_mut(config.vocabulary_file()))
            .expect("both sides were read")
    }

    /// Gives a piece to each character of the `counts` that `tokenizer` lacks. Returns how many are new.
    pub(crate) fn add_characters(
        &mut self,
        tokenizer: &PretrainedTokenizer,
        counts: &TokenCounts,
    ) -> usize {
        let characters: Vec<_> = counts.characters.iter().map(char::to_string).collect();
        let (splitter, vocabulary) = self.side(&tokenizer.config);
        splitter.add_characters(&characters);
        let new: Vec<_> = characters.iter().filter(|character| vocabulary.add(character)).collect();
        new.iter().for_each(|character| self.note_origins(character, &[]));
        new.len()
    }

    /// Merges the commonest neighbours in the `counts` into at most `count` pieces. Returns how many are new.
    pub(crate) fn add_pieces(
        &mut self,
        tokenizer: &PretrainedTokenizer,
        counts: &TokenCounts,
        count: usize,
    ) -> usize {
        let known = &self.vocabularies[tokenizer.config.vocabulary_file()].known;
        let merges = counts.merges(count, |token| known.contains(token) && self.is_ordinary(token));
        let mut new = 0;
        for merge in merges {
            let piece = merge.parts.concat();
            let (splitter, vocabulary) = self.side(&tokenizer.config);
            splitter.add_merge(&merge);
            if vocabulary.add(&piece) {
                self.note_origins(&piece, &merge.parts);
                new += 1;
            }
        }
        new
    }

    /// Keeps the tokens of the `counts`, the characters of their scripts, and all tags. The text that
    /// was counted is split as before, and other text into what is left.
    pub(crate) fn trim(&mut self, counts: &[TokenCounts]) {
        let characters = counts.iter().flat_map(|counts| &counts.characters);
        let blocks: BTreeSet<u32> = characters
            .map(|&character| u32::from(character) / BLOCK)
            .chain(COMMON_BLOCKS)
            .collect();
        let is_letter = |token: &str| {
            let mut characters = token.strip_prefix(SPACE).unwrap_or(token).chars();
            let first = characters.next().unwrap_or(SPACE);
            characters.next().is_none() && blocks.contains(&(u32::from(first) / BLOCK))
        };
        let known: HashSet<&str> =
            self.vocabularies.values().flat_map(|all| &all.tokens).map(|token| &**token).collect();
        let basic =
            known.iter().copied().filter(|token| is_letter(token) || !self.is_ordinary(token));
        let mut wanted: Vec<&str> = counts
            .iter()
            .flat_map(TokenCounts::tokens)
            .map(|token| &**token)
            .chain(basic)
            .collect();
        let keeps_parts = self.splitters.values().any(Splitter::merges);
        let mut kept = HashSet::default();
        while let Some(token) = wanted.pop() {
            if kept.insert(token.to_owned()) && keeps_parts {
                let splits =
                    token.char_indices().map(|(at, _)| <[&str; 2]>::from(token.split_at(at)));
                wanted.extend(
                    splits.filter(|parts| parts.iter().all(|part| known.contains(part))).flatten(),
                );
            }
        }
        self.splitters.values_mut().for_each(|splitter| splitter.retain(&kept));
        self.vocabularies.values_mut().for_each(|vocabulary| vocabulary.retain(&kept));
    }

    /// The tokenizer as it now is.
    pub(crate) fn finish(&self) -> Result<Sides<Tokenizer>> {
        let mut config =
            PretrainedConfig { origins: self.origins.clone(), ..self.config.source.clone() };
        let mut settings = self.settings.clone();
        let mut tags = Vec::new();
        if config.class == TokenizerClass::M2m100 {
            tags = m2m100_tags(&settings)?;
            settings["num_madeup_words"] = 0.into();
        }
        // M2M100 numbers its own tags after all that its file has.
        let ids_in = |name: &str| -> BTreeMap<&str, usize> {
            let tokens =
                self.vocabularies[name].tokens.iter().filter(|token| !tags.contains(token));
            tokens.map(|token| &**token).zip(0..).collect()
        };
        let mut ids = ids_in(VOCABULARY);
        for (&name, splitter) in &self.splitters {
            match (splitter, &self.pipeline) {
                (Splitter::Pieces(list), _) => config.files.insert(name, list.to_bytes()),
                (_, pipeline) => {
                    let pipeline =
                        self.with_pieces(pipeline.clone().unwrap_or_default(), splitter, &ids);
                    config.files.insert_json(name, &pipeline);
                }
            }
        }
        if self.pipeline.is_none() {
            for &name in self.vocabularies.keys() {
                config.files.insert_json(name, &json!(ids_in(name)));
            }
        }
        ids.extend(tags.iter().map(|tag| &**tag).zip(ids.len()..));
        let mut decoder = serde_json::Map::new();
        for (id, mut token) in self.numbered(&ids) {
            token.as_object_mut().map(|fields| fields.remove("id"));
            decoder.insert(id.to_string(), token);
        }
        settings["added_tokens_decoder"] = decoder.into();
        config.files.insert_json(CONFIG, &settings);
        Tokenizer::of_pretrained(config.sides())
    }

    /// The added tokens by their `ids`.
    fn numbered(&self, ids: &BTreeMap<&str, usize>) -> BTreeMap<usize, Value> {
        let added = self.added.iter();
        added.filter_map(|(text, token)| Some((*ids.get(&**text)?, token.clone()))).collect()
    }

    /// The `pipeline` with this model, in which every token is. So no version numbers them otherwise.
    fn with_pieces(
        &self,
        mut pipeline: Value,
        splitter: &Splitter,
        ids: &BTreeMap<&str, usize>,
    ) -> Value {
        let tokens = &self.vocabularies[VOCABULARY].tokens;
        match splitter {
            Splitter::Merges(merges) => {
                pipeline["model"]["vocab"] = json!(ids);
                pipeline["model"]["merges"] = json!(merges);
            }
            Splitter::Scores(scores) => {
                let scored = |token: &String| json!([token, scores.get(token).unwrap_or(&0.0)]);
                pipeline["model"]["vocab"] = tokens.iter().map(scored).collect();
            }
            Splitter::Pieces(_) => unreachable!("a SentencePiece model has a file of its own"),
        }
        pipeline["added_tokens"] = pipeline_tokens(self.numbered(ids));
        let template = pipeline.pointer_mut("/post_processor/special_tokens");
        for (text, token) in template.and_then(Value::as_object_mut).into_iter().flatten() {
            if let Some(id) = ids.get(&**text) {
                *token = json!({"id": text, "ids": [id], "tokens": [text]});
            }
        }
        pipeline
    }
}
