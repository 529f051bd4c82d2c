//! Reading a launcher's variables.

use crate::{Error, Result};

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|_| {
            Error::settings(
                format!(
                    "the environment variable {name} is {text:?}, which is not a number in range"
                ),
                "mend it, or unset it",
            )
        })
    };
    variable(name).map(parse).transpose()
}
