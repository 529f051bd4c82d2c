//! Keeps docs/flags.md equal to the flags' definitions. `UPDATE_DOCS=1 cargo test` rewrites it.

use std::collections::BTreeMap;

use ferroseq_train::flags::{flags_of, spellings};

use crate::arguments::definition;

const COMMANDS: [&str; 7] =
    ["preprocess", "train", "validate", "generate", "interactive", "score", "average"];
const INTRODUCTION: &str = "# Flags

The flags of the commands that fairseq has, and what becomes of each. `ferroseq COMMAND --help`
describes those that are implemented, some of which are ferroseq's own.

| Entry | Meaning |
|---|---|
| yes | Implemented. |
| HuBERT | For HuBERT and AV-HuBERT. [Their page](hubert.md#flags) names those that have no effect or are refused. |
| no effect | Accepted, and named in a message. It cannot change the result here. |
| refused | It would change the result, so it is an error. |
| only X | Accepted with this value, and otherwise refused. |

The flags of fairseq's other tasks, architectures and optimisers are refused as unknown.
";

#[test]
fn the_manual_lists_every_flag() {
    let mut rows: BTreeMap<String, [String; 7]> = BTreeMap::new();
    let definition = definition(&Default::default()).unwrap();
    for (column, name) in COMMANDS.into_iter().enumerate() {
        for flag in definition.find_subcommand(name).unwrap().get_arguments() {
            let is_huberts =
                flag.get_help_heading().is_some_and(|heading| heading.starts_with("HuBERT"));
            for long in spellings(flag) {
                rows.entry(long.to_owned()).or_default()[column] =
                    if is_huberts { "HuBERT" } else { "yes" }.to_owned();
            }
        }
        for flag in flags_of(name) {
            let cell = &mut rows.get_mut(flag.name).unwrap()[column];
            *cell = match (flag.is_refused, flag.accepted()) {
                (_, Some(value)) if cell == "HuBERT" => format!("HuBERT, else only {value}"),
                (false, _) => "no effect".to_owned(),
                (true, None) => "refused".to_owned(),
                (true, Some(values)) => format!("only {}", values.replace('|', ", ")),
            };
        }
    }
    let mut page = format!(
        "{INTRODUCTION}\n| Flag | {} |\n|---|{}\n",
        COMMANDS.join(" | "),
        "---|".repeat(COMMANDS.len())
    );
    page.extend(
        rows.iter().map(|(flag, cells)| format!("| `--{flag}` | {} |\n", cells.join(" | "))),
    );
    let path = "docs/flags.md";
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap().lines().eq(page.lines()),
        "run the tests with UPDATE_DOCS=1"
    );
}
