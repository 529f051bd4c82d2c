//! Sentences with numbers and dates in words, in English and German. German number words are
//! split into pieces marked with `@@`, as BPE would leave them.

use std::collections::HashSet;

fn word(list: &'static str, index: usize) -> &'static str {
    list.split(' ').nth(index).expect("the index is within the list")
}

/// 1 to 9999.
fn english(number: usize) -> String {
    const SMALL: &str = "- one two three four five six seven eight nine ten eleven twelve thirteen \
                         fourteen fifteen sixteen seventeen eighteen nineteen";
    const TENS: &str = "- - twenty thirty forty fifty sixty seventy eighty ninety";
    let (head, rest) = match number {
        ..20 => (word(SMALL, number).to_owned(), 0),
        20..100 => (word(TENS, number / 10).to_owned(), number % 10),
        100..1000 => (format!("{} hundred", english(number / 100)), number % 100),
        _ => (format!("{} thousand", english(number / 1000)), number % 1000),
    };
    if rest == 0 { head } else { format!("{head} {}", english(rest)) }
}

/// 1 to 9999, with "ein" for a final 1.
fn german(number: usize) -> String {
    const SMALL: &str = "- ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn \
                         vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn";
    const TENS: &str = "- - zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig";
    let (head, rest) = match number {
        ..20 => (word(SMALL, number).to_owned(), 0),
        20..100 if number.is_multiple_of(10) => (word(TENS, number / 10).to_owned(), 0),
        20..100 => (format!("{}@@ und", german(number % 10)), number - number % 10),
        100..1000 => (format!("{}@@ hundert", german(number / 100)), number % 100),
        _ => (format!("{}@@ tausend", german(number / 1000)), number % 1000),
    };
    if rest == 0 { head } else { format!("{head}@@ {}", german(rest)) }
}

fn german_cardinal(number: usize) -> String {
    german(number) + if number % 100 == 1 { "@@ s" } else { "" }
}

/// A day of the month, as in "on the third" and "am dritten".
fn ordinals(day: usize) -> [String; 2] {
    const ENGLISH: &str = "- first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth \
                           thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth";
    let english = if day <= 20 {
        word(ENGLISH, day).to_owned()
    } else {
        format!("twenty {}", word(ENGLISH, day - 20))
    };
    let german = match day {
        1 => "ersten".to_owned(),
        3 => "dritten".to_owned(),
        7 => "siebten".to_owned(),
        8 => "achten".to_owned(),
        ..20 => format!("{}@@ ten", german(day)),
        _ => format!("{}@@ sten", german(day)),
    };
    [english, german]
}

fn sentence(mut draw: impl FnMut(usize) -> usize) -> [String; 2] {
    const MONTHS: [&str; 2] = [
        "January February March April May June July August September October November December",
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    ];
    const THINGS: [&str; 2] =
        ["books apples chairs tickets letters lamps", "Bücher Äpfel Stühle Karten Briefe Lampen"];
    let largest = [98, 998, 9998][draw(3)];
    let number = 2 + draw(largest);
    let count = english(number);
    let anzahl = german_cardinal(number);
    let [day, tag] = ordinals(1 + draw(28));
    let [month, monat] = {
        let index = draw(12);
        MONTHS.map(|list| word(list, index))
    };
    let [things, dinge] = {
        let index = draw(6);
        THINGS.map(|list| word(list, index))
    };
    match draw(4) {
        0 => [format!("we have {count} {things} ."), format!("wir haben {anzahl} {dinge} .")],
        1 => [
            format!("the {things} cost {count} euros ."),
            format!("die {dinge} kosten {anzahl} Euro ."),
        ],
        2 => [
            format!("the {things} arrive on the {day} of {month} ."),
            format!("die {dinge} kommen am {tag} {monat} an ."),
        ],
        _ => [
            format!("on the {day} of {month} we sold {count} {things} ."),
            format!("am {tag} {monat} haben wir {anzahl} {dinge} verkauft ."),
        ],
    }
}

/// `count` different pairs, the same on every run.
pub(super) fn pairs(count: usize) -> Vec<[String; 2]> {
    let mut generator = rand_mt::Mt::new(1);
    let mut seen = HashSet::new();
    let all = std::iter::repeat_with(|| sentence(|limit| generator.next_u32() as usize % limit));
    all.filter(|pair| seen.insert(pair[0].clone())).take(count).collect()
}

#[test]
fn numbers_are_spelled_out() {
    let spelled = |number| [english(number), german_cardinal(number).replace("@@ ", "")];
    assert_eq!(
        spelled(7321),
        ["seven thousand three hundred twenty one", "siebentausenddreihunderteinundzwanzig"]
    );
    assert_eq!(spelled(101), ["one hundred one", "einhunderteins"]);
}
