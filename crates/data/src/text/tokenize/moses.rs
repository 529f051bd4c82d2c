//! The Moses tokenizer, with the behaviour of sacremoses.

use regex::Regex;

use crate::words;

/// Abbreviations, after which a full stop does not end a sentence. Those with a stop inside them,
/// such as `z.B`, need no entry.
const TITLES: &str = "Adj Adm Adv Asst Bart Bldg Brig Bros Capt Cmdr Col Comdr Con Corp Cpl DR Dr Ens Gen Gov Hon Hosp \
    Insp Lt MM MR MRS MS Maj Messrs Mlle Mme Mr Mrs Ms Msgr Op Ord Pfc Ph Prof Pvt Rep Reps Res Rev Rt Sen Sens Sfc Sgt Sr \
    St Supt Surg v vs Nos Nr";
const ENGLISH: &str = "Drs Hr rev Rs Jan Feb Mar Apr Jun Jul Aug Sep Oct Nov Dec";
const ENGLISH_BEFORE_A_NUMBER: [&str; 3] = ["No", "Art", "pp"];
const GERMAN: &str = "II III IV VI VII VIII IX XI XII XIII XIV XV XVI XVII XVIII XIX XX ii iii iv vi vii viii ix xi xii xiii \
    xiv xv xvi xvii xviii xix xx Mio Mrd bzw usw etc MwSt ggf vgl sogen ff Buchst sog Std evtl Zt Chr Ltd spp sen SA jun \
    dgl dergl Co zzt usf Dkr bzgl BSE No Art pp ca Ca";
const FRENCH: &str = "art ann apr av auj lib boul ca cf chap contr dir éd env al etc ex fasc fém fig fr hab ibid id inf masc \
    MM ms n/réf pl pp SS sec sect sing sq sqq suiv sup suppl tél vb vol vs";

pub(super) const ENTITIES: [(&str, &str); 8] = [
    ("&", "&amp;"),
    ("|", "&#124;"),
    ("<", "&lt;"),
    (">", "&gt;"),
    ("'", "&apos;"),
    ("\"", "&quot;"),
    ("[", "&#91;"),
    ("]", "&#93;"),
];

/// Indic vowel killers and nuktas, which belong to their words although Unicode calls them marks.
const WORD_MARKS: &str = r"\u{93C}\u{94D}\u{9BC}\u{9CD}\u{A3C}\u{A4D}\u{ABC}\u{ACD}\u{B3C}\u{B4D}\u{BCD}\u{C4D}\u{CBC}\u{CCD}\u{D4D}\u{DCA}\u{EBA}\u{1039}";

pub(super) struct Moses {
    pub(super) language: String,
    splits_dashes: bool,
    escapes: bool,
    pub(super) letter: Regex,
    alphanumeric: Regex,
    symbol: Regex,
    /// Patterns and their replacements, applied in turn.
    rules: Vec<(Regex, &'static str)>,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

impl Moses {
    pub(super) fn new(language: &str, splits_dashes: bool, escapes: bool) -> Self {
        // Elsewhere each Chinese character or Korean syllable is a token of its own.
        let foreign = match language {
            "zh" | "ja" => r"\u{AC00}-\u{D7A3}",
            "ko" => r"\p{Han}",
            _ => r"\p{Han}\u{AC00}-\u{D7A3}",
        };
        let letters = format!(r"[\p{{Alphabetic}}--[{foreign}]]{WORD_MARKS}");
        let letter = format!("[{letters}]");
        let other = format!("[^{letters}]");
        let apostrophe = |before: &str, after: &str, replacement| {
            (regex(&format!("({before})'({after})")), replacement)
        };
        let mut rules = vec![
            (regex(r"\.{2,}"), " $0 "),
            (regex(r"(\PN),"), "$1 , "),
            (regex(r",(\PN)"), " , $1"),
            (regex(r"(\pN),$"), "$1 , "),
        ];
        let apart = "$1 ' $2";
        let english = "$1 '$2";
        match language {
            "en" => rules.extend([
                apostrophe(&other, &other, apart),
                apostrophe(&format!(r"[^{letters}\pN]"), &letter, apart),
                apostrophe(&letter, &other, apart),
                apostrophe(&letter, &letter, english),
                apostrophe(r"\pN", "s", english),
            ]),
            "fr" | "it" => rules.extend([
                apostrophe(&other, &other, apart),
                apostrophe(&other, &letter, apart),
                apostrophe(&letter, &other, apart),
                apostrophe(&letter, &letter, "$1' $2"),
            ]),
            _ => rules.push((regex("'"), " ' ")),
        }
        Self {
            language: language.to_owned(),
            splits_dashes,
            escapes,
            letter: regex(&letter),
            alphanumeric: regex(&format!(r"[{letters}\p{{Nd}}]")),
            symbol: regex(&format!(r"[^{letters}\p{{Nd}}\s.'`,\-]")),
            rules,
        }
    }

    pub(super) fn split(&self, line: &str) -> String {
        let mut text = words(line).collect::<Vec<_>>().join(" ");
        text.retain(|character| character >= ' ');
        let mut text = self.symbol.replace_all(text.trim(), " $0 ").into_owned();
        if self.splits_dashes && text.contains('-') {
            text = self.split_dashes(&text);
        }
        for (pattern, replacement) in &self.rules {
            if let std::borrow::Cow::Owned(changed) = pattern.replace_all(&text, *replacement) {
                text = changed;
            }
        }
        let mut text = self.split_full_stops(&text);
        if let Some(before) = text.strip_suffix(".'") {
            text = format!("{before} . ' ");
        }
        if self.escapes {
            for (plain, entity) in ENTITIES {
                if text.contains(plain) {
                    text = text.replace(plain, entity);
                }
            }
        }
        text
    }

    fn split_dashes(&self, text: &str) -> String {
        let is_alphanumeric = |character: Option<char>| {
            character.is_some_and(|c| self.alphanumeric.is_match(c.encode_utf8(&mut [0; 4])))
        };
        let mut split = String::new();
        for (at, character) in text.char_indices() {
            let joins_words = character == '-'
                && is_alphanumeric(text[..at].chars().next_back())
                && is_alphanumeric(text[at + 1..].chars().next());
            if joins_words { split.push_str(" @-@ ") } else { split.push(character) }
        }
        split
    }

    fn split_full_stops(&self, text: &str) -> String {
        let tokens: Vec<_> = words(text).collect();
        let split = tokens.iter().enumerate().map(|(index, &token)| {
            let next = tokens.get(index + 1).and_then(|next| next.chars().next());
            match token.strip_suffix('.') {
                Some(stem)
                    if !stem.is_empty()
                        && !stem.ends_with('.')
                        && !self.keeps_its_stop(stem, next) =>
                {
                    format!("{stem} .")
                }
                _ => token.to_owned(),
            }
        });
        split.collect::<Vec<_>>().join(" ")
    }

    fn keeps_its_stop(&self, stem: &str, next: Option<char>) -> bool {
        let is_in = |list: &str| list.split(' ').any(|word| word == stem);
        let initial =
            stem.chars().next().filter(|initial| stem.len() == 1 && initial.is_ascii_alphabetic());
        let is_listed = match &*self.language {
            "de" => {
                initial.is_some()
                    || is_in(TITLES)
                    || is_in(GERMAN)
                    || stem.starts_with(|c| c > '0')
                        && stem.parse::<u8>().is_ok_and(|day| day < 100)
            }
            "fr" => initial.is_some_and(|initial| initial != 'a') || is_in(FRENCH),
            _ => {
                initial.is_some_and(|initial| initial.is_ascii_uppercase())
                    || is_in(TITLES)
                    || is_in(ENGLISH)
                    || ENGLISH_BEFORE_A_NUMBER.contains(&stem)
                        && next.is_some_and(|next| next.is_ascii_digit())
            }
        };
        is_listed
            || next.is_some_and(char::is_lowercase)
            || stem.contains('.') && self.letter.is_match(stem)
    }
}
