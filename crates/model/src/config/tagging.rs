//! How a model is told its languages: by fairseq's language tokens, or by those of Transformers' models.

use std::path::Path;

use ferroseq_data::{
    BOS, Dictionary, Lines, Sides, Tags, TokenizerClass, language_pairs, unknown_language,
};
use serde_json::json;

use crate::{Error, Resolver, Result, Settings};

/// fairseq's name for the task that trains on several directions.
pub const MULTILINGUAL_TASK: &str = "translation_multi_simple_epoch";

/// What stands before and after a language's code in its tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Style(&'static str, &'static str);

const MBART: Style = Style("[", "]");
const MARIAN: Style = Style(">>", "<<");
const STYLES: [(&str, Style); 4] = [
    ("multilingual", Style("__", "__")),
    ("mbart", MBART),
    ("marian", MARIAN),
    ("plain", Style("", "")),
];

/// Whose tag the encoder gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum EncoderTag {
    None,
    OfSource,
    OfTarget,
}

/// A model's rules for marking languages.
#[derive(Debug, Clone)]
pub struct Tagging {
    style: Style,
    encoder: EncoderTag,
    tags_decoder: bool,
    /// Whether the tags take the places of the source's `</s>` and of the decoder's first input.
    replaces_ends: bool,
    /// BART's sentences begin with `<s>`.
    prepends_bos: bool,
    /// Those whose tags are appended to the data's dictionaries.
    languages: Vec<String>,
    /// The directions that a multilingual run trains on.
    pairs: Vec<Sides<String>>,
}

impl Tagging {
    /// The settings that give a model's tags their meaning.
    pub const RULES: [&str; 5] = [
        "lang_tok_style",
        "encoder_langtok",
        "decoder_langtok",
        "lang_tok_replacing_bos_eos",
        "prepend_bos",
    ];

    /// Those of a model whose tokenizer is of this `class`.
    pub(crate) fn settings_for(class: TokenizerClass, has_tags: bool) -> Settings {
        let on_both_sides = |style| json!({"lang_tok_style": style, "encoder_langtok": "src", "decoder_langtok": true});
        Settings::of(&match class {
            TokenizerClass::Marian => {
                json!({"lang_tok_style": "marian", "encoder_langtok": has_tags.then_some("tgt")})
            }
            TokenizerClass::M2m100 => on_both_sides("multilingual"),
            TokenizerClass::Nllb | TokenizerClass::Mbart50 => on_both_sides("plain"),
            TokenizerClass::Bart => json!({"prepend_bos": true}),
        })
    }

    /// Fails unless a tokenizer of this `class` would tag sentences in the same way.
    pub(crate) fn check_for(&self, class: TokenizerClass) -> Result<()> {
        let example = Sides { source: "source", target: "target" };
        let usual = Self::of(&Self::settings_for(class, self.encoder != EncoderTag::None))?;
        if usual.spelt(example) == self.spelt(example) {
            return Ok(());
        }
        Err(Error::settings(
            format!("it was trained with other language tags than {} adds", class.name()),
            "use --format safetensors, or fine-tune without --encoder-langtok and --decoder-langtok",
        ))
    }

    /// Those of a trained model.
    pub fn of(settings: &Settings) -> Result<Self> {
        Ok(Self::resolve(settings)?.0)
    }

    /// What an export keeps of a trained model's `settings`.
    pub(crate) fn stored(settings: &Settings) -> Result<Settings> {
        Ok(Self::resolve(settings)?.1.filtered(|key| key != "lang_dict"))
    }

    /// What a run that fine-tunes it takes over.
    pub(crate) fn inherited(settings: &Settings) -> Result<Settings> {
        Ok(Self::stored(settings)?.filtered(|key| Self::RULES.contains(&key) || key == "langs"))
    }

    fn resolve(settings: &Settings) -> Result<(Self, Settings)> {
        let is_multilingual = settings.value("task").is_some_and(|task| task == MULTILINGUAL_TASK);
        let mut settings = settings.clone();
        // fairseq goes by this, which it fills from the two flags unless `--langtoks` is given.
        if let Some(main) = settings.value("langtoks").and_then(|all| all.get("main")).cloned() {
            settings.set("encoder_langtok", main[0].clone());
            settings.set(
                "decoder_langtok",
                if main[1] == "tgt" { true.into() } else { main[1].clone() },
            );
        }
        let mut reader = Resolver::new(&settings);
        Ok((Self::read(&mut reader, is_multilingual)?, reader.finish()))
    }

    /// Only a task that `is_multilingual` reads `--lang-pairs`.
    pub fn read(reader: &mut Resolver, is_multilingual: bool) -> Result<Self> {
        let pairs = if is_multilingual { reader.list("lang_pairs")? } else { None };
        let pairs = language_pairs(&pairs.unwrap_or_default())?;
        if is_multilingual {
            // A resumed run can then tell that one has been left out.
            reader.value("encoder_langtok", "none".to_owned())?;
            reader.value("decoder_langtok", false)?;
        }
        let encoder = [
            ("none", EncoderTag::None),
            ("src", EncoderTag::OfSource),
            ("tgt", EncoderTag::OfTarget),
        ];
        let mut tagging = Self {
            style: reader.optional_choice("lang_tok_style", &STYLES)?.unwrap_or(STYLES[0].1),
            encoder: reader
                .optional_choice("encoder_langtok", &encoder)?
                .unwrap_or(EncoderTag::None),
            tags_decoder: reader.optional("decoder_langtok")? == Some(true),
            replaces_ends: reader.optional("lang_tok_replacing_bos_eos")? == Some(true),
            prepends_bos: reader.optional("prepend_bos")? == Some(true),
            languages: Vec::new(),
            pairs,
        };
        tagging.languages = tagging.read_languages(reader)?;
        Ok(tagging)
    }

    /// As listed or, as in fairseq, those of the pairs in sorted order.
    fn read_languages(&self, reader: &mut Resolver) -> Result<Vec<String>> {
        let file = reader.optional::<String>("lang_dict")?;
        let listed = match (reader.list("langs")?, file) {
            (Some(listed), _) => Some(listed),
            (None, Some(path)) => Some(read_language_list(Path::new(&path))?),
            (None, None) => None,
        };
        let mut of_pairs: Vec<String> = self.pairs.iter().cloned().flatten().collect();
        of_pairs.sort();
        of_pairs.dedup();
        let has_own_tags = reader.optional::<String>("fixed_dictionary")?.is_some()
            || reader.has(TRANSFORMERS_TYPE);
        let languages = match listed {
            None if has_own_tags => return Ok(Vec::new()),
            None => of_pairs,
            Some(listed) => {
                if let Some(missing) = of_pairs.iter().find(|language| !listed.contains(language)) {
                    return Err(Error::settings(
                        format!(
                            "--lang-pairs has {missing}, but the languages are {}",
                            listed.join(",")
                        ),
                        "list them all with --langs or --lang-dict; a new one goes last",
                    ));
                }
                listed
            }
        };
        if !languages.is_empty() {
            reader.record("langs", languages.join(","));
        }
        Ok(if reader.has("fixed_dictionary") { Vec::new() } else { languages })
    }

    /// The directions that a multilingual model was trained on.
    pub fn pairs(&self) -> &[Sides<String>] {
        &self.pairs
    }

    /// Those of them that have these `languages`, of which a missing one may be any.
    pub fn pairs_with(&self, languages: Sides<Option<&str>>) -> Vec<Sides<String>> {
        let fits = |pair: &&Sides<String>| {
            languages.source.is_none_or(|source| source == pair.source)
                && languages.target.is_none_or(|target| target == pair.target)
        };
        self.pairs.iter().filter(fits).cloned().collect()
    }

    /// Whether the model may have more than one direction.
    pub fn is_multilingual(&self) -> bool {
        self.names_target() || self.encoder != EncoderTag::None || !self.pairs.is_empty()
    }

    /// Whether any tag says which language to translate into.
    pub fn names_target(&self) -> bool {
        self.tags_decoder || self.encoder == EncoderTag::OfTarget
    }

    /// The tag that the encoder gets, and the decoder's first token, as they are spelt.
    pub(crate) fn spelt(&self, languages: Sides<&str>) -> Sides<Option<String>> {
        let encoder = match self.encoder {
            EncoderTag::None => None,
            EncoderTag::OfSource => Some(languages.source),
            EncoderTag::OfTarget => Some(languages.target),
        };
        let decoder = self.tags_decoder.then_some(languages.target);
        Sides { source: encoder, target: decoder }
            .map(|language| language.map(|code| self.tag(code)))
    }

    /// The symbol that stands for a `language`.
    fn tag(&self, language: &str) -> String {
        format!("{}{language}{}", self.style.0, self.style.1)
    }

    /// The symbols that are appended to the data's dictionaries.
    pub fn added_symbols(&self) -> Vec<String> {
        let mut symbols: Vec<_> =
            self.languages.iter().map(|language| self.tag(language)).collect();
        if self.style == MBART && !symbols.is_empty() {
            symbols.push("<mask>".to_owned());
        }
        symbols
    }

    /// The codes of the tags in `dictionary`, with their ids.
    fn codes_in<'a>(&self, dictionary: &'a Dictionary) -> Vec<(&'a str, u32)> {
        let Style(before, after) = self.style;
        // A plain tag is like `eng_Latn` or `en_XX`.
        let is_code = |code: &&str| {
            let parts = code
                .split_once('_')
                .filter(|(language, variety)| language.len() >= 2 && variety.len() >= 2);
            !code.is_empty() && (!before.is_empty() || parts.is_some() && code.is_ascii())
        };
        let of_id = |id| {
            Some((
                dictionary.symbol(id).strip_prefix(before)?.strip_suffix(after).filter(is_code)?,
                id,
            ))
        };
        (0..dictionary.size() as u32).filter_map(of_id).collect()
    }

    fn id(&self, language: Option<&str>, flag: &str, dictionary: &Dictionary) -> Result<u32> {
        if let Some(id) = language.and_then(|language| dictionary.find(&self.tag(language))) {
            return Ok(id);
        }
        let known: Vec<_> = self.codes_in(dictionary).into_iter().map(|(code, _)| code).collect();
        Err(match language {
            Some(language) => {
                let otherwise =
                    "a tag is added by `preprocess --add-language`, or for a new model by --langs";
                unknown_language(language, &known, otherwise).into()
            }
            None => Error::settings(
                format!("the model has many languages, and {flag} does not say which"),
                format!(
                    "give {flag} one of its codes, such as {}",
                    known[..known.len().min(5)].join(", ")
                ),
            ),
        })
    }

    /// The tags of one direction. The `languages` that it needs must be known.
    pub fn tags(
        &self,
        languages: Sides<Option<&str>>,
        dictionaries: &[Dictionary; 2],
    ) -> Result<Tags> {
        let [of_source, of_target] = dictionaries;
        let mut tags = Tags::default();
        if self.style == MARIAN {
            tags.typed = self.codes_in(of_source).into_iter().map(|(_, id)| id).collect();
        }
        let encoder = match self.encoder {
            EncoderTag::None => None,
            EncoderTag::OfSource => Some(self.id(languages.source, "--source-lang", of_source)?),
            EncoderTag::OfTarget if self.style == MARIAN && languages.target.is_none() => {
                log::info!(
                    "the model has several target languages: give -t, or begin each line with a tag like >>xx<<"
                );
                None
            }
            EncoderTag::OfTarget => Some(self.id(languages.target, "--target-lang", of_source)?),
        };
        let decoder = self
            .tags_decoder
            .then(|| self.id(languages.target, "--target-lang", of_target))
            .transpose()?;
        if self.replaces_ends {
            tags.source_end = encoder;
            tags.start = decoder;
        } else {
            let bos = self.prepends_bos.then_some(BOS);
            tags.source = encoder.or(bos);
            tags.target = decoder.or(bos);
        }
        Ok(tags)
    }
}

/// The setting that names the `model_type` of a model that came from Transformers.
pub(crate) const TRANSFORMERS_TYPE: &str = "transformers_model_type";

fn read_language_list(path: &Path) -> Result<Vec<String>> {
    let lines = Lines::open(path).and_then(Lines::read_all).map_err(|error| {
        Error::new(
            error.kind(),
            error.to_string(),
            "name the list of languages with --lang-dict, or give it with --langs",
        )
    })?;
    Ok(lines
        .split([',', '\n'])
        .map(str::trim)
        .filter(|code| !code.is_empty())
        .map(str::to_owned)
        .collect())
}
