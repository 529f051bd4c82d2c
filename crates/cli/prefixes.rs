//! Keeps a flag's prefix working when a newer flag shares it, as `--source-dict` does `--source`.

use std::ffi::OsString;

use clap::{Arg, Command};
use ferroseq_train::flags::named;

const FLAGS_BY_AGE: &str = include_str!("flags_by_age.txt");

/// The groups of flags that the command at `path` has gained, oldest first.
fn groups(path: &str) -> Vec<Vec<&'static str>> {
    (FLAGS_BY_AGE.split('[').filter_map(|group| group.split_once(']')))
        .filter(|(command, _)| *command == path)
        .map(|(_, names)| names.split_whitespace().collect())
        .collect()
}

/// The flag that `prefix` stood for when it first fitted any, unless it fitted several then.
fn first_meaning<'a>(command: &'a Command, groups: &[Vec<&str>], prefix: &str) -> Option<&'a Arg> {
    let group = groups.iter().find(|group| group.iter().any(|name| name.starts_with(prefix)))?;
    let mut flags =
        group.iter().filter(|name| name.starts_with(prefix)).map(|name| named(command, name));
    let first = flags.next()??;
    flags.all(|other| other == Some(first)).then_some(first)
}

/// Replaces such prefixes with their flags, in `words` that start with the program's name.
pub(crate) fn spell_out(definition: &Command, words: &mut [OsString]) {
    let mut command = definition;
    let mut path = Vec::new();
    let mut words = words.iter_mut().skip(1).peekable();
    while let Some(inner) = words.peek().and_then(|word| command.find_subcommand(&**word)) {
        command = inner;
        path.push(inner.get_name());
        words.next();
    }
    let groups = groups(&path.join(" "));
    while let Some(word) = words.next().filter(|word| *word != "--") {
        let Some(text) = word.to_str().and_then(|text| text.strip_prefix("--")) else { continue };
        let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let exact = named(command, name);
        let Some(flag) = exact.or_else(|| first_meaning(command, &groups, name)) else { continue };
        if value.is_empty() && flag.is_allow_hyphen_values_set() {
            // The next word is its value, whatever that looks like.
            words.next();
        }
        if let (None, Some(long)) = (exact, flag.get_long()) {
            *word = format!("--{long}{value}").into();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use ferroseq_train::Registry;
    use ferroseq_train::flags::spellings;

    use super::*;
    use crate::arguments::definition;

    fn spelled_out(line: &str) -> String {
        let mut words: Vec<_> = format!("ferroseq {line}").split(' ').map(OsString::from).collect();
        spell_out(&definition(&Registry::default()).unwrap(), &mut words);
        words[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_older_flag_keeps_a_prefix() {
        for (line, meant) in [
            ("preprocess --vocab 8 --sy=9", "preprocess --vocab-size 8 --vocab-size=9"),
            ("preprocess --vocab-f m --user d", "preprocess --vocab-from m --user-dir d"),
            ("train --sample eos", "train --sample-break-mode eos"),
            ("midi encode --s 3", "midi encode --seed 3"),
        ] {
            assert_eq!(spelled_out(line), meant);
        }
    }

    #[test]
    fn values_and_prefixes_that_never_had_one_meaning_are_left() {
        for line in [
            "train --max 3 --unheard-of",
            "train --checkpoint-suffix --sample",
            "translate -- --source",
            "unheard-of --source",
        ] {
            assert_eq!(spelled_out(line), line);
        }
    }

    /// The group of the flags that are not listed.
    fn unlisted(path: &str, command: &Command) -> String {
        let listed: BTreeSet<_> = groups(path).into_iter().flatten().collect();
        let own: BTreeSet<_> = command.get_arguments().flat_map(spellings).collect();
        let gone: Vec<_> = listed.difference(&own).collect();
        assert!(gone.is_empty(), "`{path}` has lost {gone:?}");
        let new: Vec<_> = own.difference(&listed).copied().collect();
        if new.is_empty() { String::new() } else { format!("\n[{path}]\n{}\n", new.join(" ")) }
    }

    #[test]
    fn every_flag_is_listed_and_none_has_gone() {
        fn visit(path: &str, command: &Command) -> String {
            if !command.has_subcommands() {
                return unlisted(path, command);
            }
            let inner = command.get_subcommands().filter(|inner| inner.get_name() != "help");
            inner.map(|inner| visit(format!("{path} {}", inner.get_name()).trim(), inner)).collect()
        }
        let mut definition = definition(&Registry::default()).unwrap();
        definition.build();
        let new = visit("", &definition);
        assert!(new.is_empty(), "append to flags_by_age.txt:\n{new}");
    }
}
