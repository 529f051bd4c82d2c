//! Transformers' tokenizer classes, and the languages that two of them have built in.

use serde::{Deserialize, Serialize};

use crate::{InputError, Result};

/// In the order of their ids, which follow those of `vocab.json`.
const M2M100_LANGUAGES: &str = "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi \
    fr fy ga gd gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml \
    mn mr ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur \
    uz vi wo xh yi yo zh zu";
const WMT21_LANGUAGES: &str = "en ha is ja cs ru zh de";

/// In the order of their ids, which follow those of the pieces.
pub(super) const MBART50_LANGUAGES: &str = "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN \
    it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ \
    bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN \
    te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI";

/// A tokenizer class of Transformers. The class also decides how a sentence's language is marked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenizerClass {
    /// `MarianTokenizer`.
    Marian,
    /// `M2M100Tokenizer`.
    M2m100,
    /// `NllbTokenizer`.
    Nllb,
    /// `MBart50Tokenizer`.
    Mbart50,
    /// `BartTokenizer`.
    Bart,
}

impl TokenizerClass {
    const ALL: [Self; 5] = [Self::Marian, Self::M2m100, Self::Nllb, Self::Mbart50, Self::Bart];

    /// Its name in Transformers.
    pub fn name(self) -> &'static str {
        match self {
            Self::Marian => "MarianTokenizer",
            Self::M2m100 => "M2M100Tokenizer",
            Self::Nllb => "NllbTokenizer",
            Self::Mbart50 => "MBart50Tokenizer",
            Self::Bart => "BartTokenizer",
        }
    }

    pub(super) fn of_name(name: &str) -> Result<Self> {
        let plain = match name.strip_suffix("Fast").unwrap_or(name) {
            // Transformers 5 has one class under both names.
            "RobertaTokenizer" => Self::Bart.name(),
            other => other,
        };
        Self::ALL.into_iter().find(|class| class.name() == plain).ok_or_else(|| {
            InputError::new(
                format!("the tokenizer class {name} is not supported"),
                format!("ferroseq reads {}", Self::ALL.map(Self::name).join(", ")),
            )
        })
    }

    /// Whether it runs from a `tokenizer.json`.
    pub(super) fn has_pipeline(self) -> bool {
        !matches!(self, Self::Marian | Self::M2m100)
    }

    /// The token that stands for a `language`. BART has none.
    pub fn tag(self, language: &str) -> Option<String> {
        match self {
            Self::Marian => Some(format!(">>{language}<<")),
            Self::M2m100 => Some(format!("__{language}__")),
            Self::Nllb | Self::Mbart50 => Some(language.to_owned()),
            Self::Bart => None,
        }
    }
}

/// The tags that `M2M100Tokenizer` numbers after its vocabulary, for its setting `language_codes`.
pub(super) fn m2m100_tags(config: &serde_json::Value) -> Result<Vec<String>> {
    let languages = match config["language_codes"].as_str() {
        None | Some("m2m100") => M2M100_LANGUAGES,
        Some("wmt21") => WMT21_LANGUAGES,
        Some(other) => {
            return Err(InputError::new(
                format!("the tokenizer's language_codes {other:?} is not supported"),
                "it can be m2m100 or wmt21",
            ));
        }
    };
    Ok(languages.split_whitespace().filter_map(|code| TokenizerClass::M2m100.tag(code)).collect())
}
