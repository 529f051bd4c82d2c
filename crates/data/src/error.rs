//! The error for anything that a user can mend: a file, a flag, a value.

use std::{fmt, io, path::Path};

/// The result of reading or writing users' files.
pub type Result<T> = std::result::Result<T, InputError>;

/// What kind of thing went wrong, for a caller to match on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, a folder or a split does not exist.
    NotFound,
    /// A file is damaged, malformed, or does not fit the others.
    BadInput,
    /// A flag, a recipe's key or a field of the options has a value that cannot be used.
    BadSettings,
    /// The model, or one example, does not fit the device's memory.
    OutOfMemory,
    /// The run was asked to stop. It has been saved, and can be resumed.
    Interrupted,
    /// A loss, a gradient or a weight is no longer finite.
    Diverged,
    /// The system refused something: a full disk, a permission, a lock, a lost rank.
    Io,
    /// A GPU is unusable, or an operation on tensors failed.
    Device,
}

/// What is wrong and where, and what to do about it.
#[derive(Debug, Clone)]
pub struct InputError {
    kind: ErrorKind,
    message: String,
    help: String,
}

impl InputError {
    /// Bad input. `message` names the place and the cause; `help` says what to do.
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { kind: ErrorKind::BadInput, message: message.into(), help: help.into() }
    }

    /// The same for bad settings.
    pub fn settings(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(message, help).with_kind(ErrorKind::BadSettings)
    }

    /// The same error, of another kind.
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A failure of the operating system to `action` (a verb) the file at `path`.
    pub fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        let help = match cause.kind() {
            NotFound => "check the path; a relative one starts from the current folder",
            PermissionDenied | ReadOnlyFilesystem => "check its permissions, or use another path",
            StorageFull | QuotaExceeded | FileTooLarge => {
                "free some space and run the command again; files written earlier are whole"
            }
            OutOfMemory => "raise the limit on this process's memory (`ulimit -v`, or the job's)",
            IsADirectory => "name a file, not a folder",
            NotADirectory | AlreadyExists => "a file stands where a folder is needed",
            InvalidData | InvalidInput | UnexpectedEof => {
                "the file is damaged or cut short; copy it again from its source"
            }
            _ => "check the path and the disk, then run the command again",
        };
        let kind = match cause.kind() {
            NotFound => ErrorKind::NotFound,
            IsADirectory | InvalidData | InvalidInput | UnexpectedEof => ErrorKind::BadInput,
            OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::new(format!("cannot {action} {}: {cause}", path.display()), help).with_kind(kind)
    }

    /// Puts the name of the file, or whatever else was being read, before the message.
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// What the user can do.
    pub fn help(&self) -> &str {
        &self.help
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for InputError {}

#[test]
fn errors_have_the_kind_of_their_cause() {
    use crate::{DataFolder, Dictionary, SubwordKind, TokenizerOptions};

    fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
        result.err().map(|error| error.kind())
    }
    let folder = tempfile::tempdir().unwrap();
    let open = || DataFolder::open(folder.path(), Some("en"), Some("de"));
    assert_eq!(kind(open()), Some(ErrorKind::NotFound));
    for name in ["dict.en.txt", "dict.de.txt"] {
        std::fs::write(folder.path().join(name), "a 1\n").unwrap();
    }
    assert_eq!(kind(open().unwrap().split("train")), Some(ErrorKind::NotFound));

    assert_eq!(kind(Dictionary::parse("no count", "dict.txt")), Some(ErrorKind::BadInput));

    let mut without_model = TokenizerOptions::moses();
    without_model.bpe = Some(SubwordKind::Sentencepiece);
    assert_eq!(kind(without_model.build("en")), Some(ErrorKind::BadSettings));
}
