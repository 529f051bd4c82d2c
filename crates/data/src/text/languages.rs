//! Language codes as users type them.

use crate::{InputError, Result, Sides};

const SHOWN: usize = 5;

/// The directions of `--lang-pairs`, each of which is written like `en-de`.
pub fn language_pairs(names: &[String]) -> Result<Vec<Sides<String>>> {
    let mut pairs = Vec::new();
    for name in names {
        let refuse = |fault: &str| {
            Err(InputError::settings(
                format!("--lang-pairs has {name:?}, which {fault}"),
                "write them as in en-de,en-fr",
            ))
        };
        let pair = match name.split('-').map(str::trim).collect::<Vec<_>>()[..] {
            [source, target] if !source.is_empty() && !target.is_empty() => {
                Sides { source, target }
            }
            _ => return refuse("is not two languages with a hyphen between them"),
        };
        let pair = pair.map(str::to_owned);
        if pairs.contains(&pair) {
            return refuse("has come before");
        }
        pairs.push(pair);
    }
    Ok(pairs)
}

/// A line's leading tag in Marian's style, such as `>>pt<<`, and the rest of it.
pub fn split_typed_tag(line: &str) -> Option<(&str, &str)> {
    let code = line.strip_prefix(">>")?.split_once("<<")?.0;
    Some(line.split_at(code.len() + ">><<".len()))
}

/// How near a `known` code is to a `given` one: `th` and `thai` are both near `tha_Thai`.
fn likeness(given: &str, known: &str) -> f64 {
    let [given, known] = [given, known].map(|code| code.to_lowercase().replace('-', "_"));
    let language = |code: &str| code.split('_').next().unwrap_or_default().to_owned();
    2.0 * strsim::jaro_winkler(&language(&given), &language(&known))
        + strsim::jaro_winkler(&given, &known)
}

/// The error for a `language` that is not among the `known` ones. It lists the nearest.
pub fn unknown_language(language: &str, known: &[&str], otherwise: &str) -> InputError {
    let mut nearest = known.to_vec();
    nearest.sort_by(|a, b| likeness(language, b).total_cmp(&likeness(language, a)));
    let list = match nearest.len() {
        0 => "it has none".to_owned(),
        1..=SHOWN => format!("it has {}", nearest.join(", ")),
        all => format!("the nearest of its {all} are {}", nearest[..SHOWN].join(", ")),
    };
    InputError::settings(
        format!("the model has no tag for the language {language:?}"),
        format!("{list}; {otherwise}"),
    )
}

#[test]
fn the_nearest_codes_come_first() {
    let known =
        ["eng_Latn", "fra_Latn", "tha_Thai", "tat_Cyrl", "deu_Latn", "zho_Hans", "zho_Hant"];
    for (given, nearest) in
        [("th", "tha_Thai"), ("DEU-latn", "deu_Latn"), ("zh", "zho_Hans, zho_Hant")]
    {
        let error = unknown_language(given, &known, "");
        assert!(
            error.help().starts_with(&format!("the nearest of its 7 are {nearest}")),
            "{}",
            error.help()
        );
    }
}
