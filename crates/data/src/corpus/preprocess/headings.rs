//! What a table's heading says of its column.

use crate::Sides;

/// The names that a header may give the source's and the target's column, besides their languages.
pub(super) const ROLES: Sides<&[&str]> = Sides {
    source: &["source", "src", "input", "original"],
    target: &["target", "tgt", "trg", "output", "translation", "reference"],
};
/// Words that a heading may have beside its language or its role.
pub(super) const FILLERS: [&str; 7] =
    ["text", "sentence", "sentences", "sent", "segment", "line", "raw"];
/// Each common language's code, and its other names.
const LANGUAGES: &str = "ar ara arabic, cs ces czech, de deu ger german deutsch, en eng english englisch, es spa spanish español, \
    fi fin finnish, fr fra fre french français, hi hin hindi, it ita italian, ja jpn japanese, ko kor korean, nl nld dutch, \
    pl pol polish, pt por portuguese, ro ron romanian, ru rus russian, sv swe swedish, th tha thai, tr tur turkish, \
    uk ukr ukrainian, vi vie vietnamese, zh zho chi chinese, af afr afrikaans, am amh amharic, az aze azerbaijani, \
    be bel belarusian, bg bul bulgarian, bn ben bengali, ca cat catalan, cy cym welsh, da dan danish, el ell greek, \
    eo epo esperanto, et est estonian, eu eus basque, fa fas persian farsi, ga gle irish, gl glg galician, \
    gu guj gujarati, ha hau hausa, he heb hebrew, hr hrv croatian, hu hun hungarian, hy hye armenian, \
    id ind indonesian, ig ibo igbo, is isl icelandic, ka kat georgian, kk kaz kazakh, km khm khmer, kn kan kannada, \
    la lat latin, lo lao, lt lit lithuanian, lv lav latvian, mk mkd macedonian, ml mal malayalam, mn mon mongolian, \
    mr mar marathi, ms msa malay, mt mlt maltese, my mya burmese, ne nep nepali, no nor norwegian, pa pan punjabi, \
    ps pus pashto, si sin sinhala, sk slk slovak, sl slv slovenian, so som somali, sq sqi albanian, sr srp serbian, \
    sw swa swahili, ta tam tamil, te tel telugu, tl tgl tagalog, ur urd urdu, uz uzb uzbek, xh xho xhosa, \
    yo yor yoruba, zu zul zulu";

/// How surely a heading names a side.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    /// `id`, which seldom means Indonesian.
    Identifier,
    /// `de_old` or `German (Austria)`.
    LanguageInCode,
    /// `source` or `src_text`.
    Role,
    /// `de_AT`, `text_de` or `German sentence`.
    LanguageInPhrase,
    /// `deu` or `German`.
    OtherName,
    Exact,
}

fn code_of(name: &str) -> Option<&'static str> {
    let mut languages = LANGUAGES.split(", ");
    languages.find(|names| names.split(' ').any(|known| known == name))?.split(' ').next()
}

/// The words of a heading, in lower case.
pub(super) fn parts(heading: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in heading.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    let parts = spaced.split(['_', '-', '.', ' ', '(', ')', '[', ']', ':', '/']);
    parts.filter(|part| !part.is_empty()).map(str::to_lowercase).collect()
}

fn is_general(part: &str) -> bool {
    FILLERS.contains(&part) || ROLES.into_iter().any(|names| names.contains(&part))
}

/// The language of a heading that names one and says no more.
pub(super) fn language_in(heading: &str) -> Option<&'static str> {
    let mut own = parts(heading).into_iter().filter(|part| !is_general(part));
    let code = code_of(&own.next()?)?;
    (!heading.contains(' ') || own.next().is_none()).then_some(code)
}

pub(super) fn matching(heading: &str, language: &str, roles: &[&str]) -> Option<Match> {
    let base = parts(language).into_iter().next()?;
    let is_language = |part: &String| {
        *part == base || code_of(part).is_some_and(|code| code_of(&base) == Some(code))
    };
    let all = parts(heading);
    let own: Vec<_> = all.iter().filter(|part| !is_general(part)).cloned().collect();
    // A heading that ends like a sentence is one.
    if heading.ends_with('.') {
        return None;
    }
    match &own[..] {
        [name] if name == "id" && is_language(name) => Some(Match::Identifier),
        _ if heading.eq_ignore_ascii_case(language) => Some(Match::Exact),
        [name] if all.len() == 1 && is_language(name) => Some(Match::OtherName),
        [name] if is_language(name) => Some(Match::LanguageInPhrase),
        _ if own == parts(language) => Some(Match::LanguageInPhrase),
        [] if all.iter().any(|part| roles.contains(&&**part)) => Some(Match::Role),
        [name, rest @ ..] if name.len() > 3 && is_language(name) && rest.len() < 3 => {
            Some(Match::LanguageInCode)
        }
        _ if heading.contains(' ') => None,
        [name, region] if is_language(name) && region.len() == 2 && region != "id" => {
            Some(Match::LanguageInPhrase)
        }
        [first, .., last] if is_language(first) || is_language(last) => Some(Match::LanguageInCode),
        _ => None,
    }
}
