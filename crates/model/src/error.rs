//! Why work on a model fails.

use ferroseq_data::{ErrorKind, InputError};

/// The result of work on a model.
pub type Result<T> = std::result::Result<T, Error>;

/// Why work on a model failed. [`Error::kind`] is the thing to match on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something that the user can mend.
    #[error(transparent)]
    Input(#[from] InputError),
    /// A failure of the device or of an operation on it.
    #[error("{}", without_backtrace(.0))]
    Compute(#[from] candle_core::Error),
}

impl Error {
    /// `message` names the place and the cause; `help` says what to do.
    pub fn new(kind: ErrorKind, message: impl Into<String>, help: impl Into<String>) -> Self {
        InputError::new(message, help).with_kind(kind).into()
    }

    /// An error of the kind [`ErrorKind::BadInput`].
    pub fn input(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message, help)
    }

    /// An error of the kind [`ErrorKind::BadSettings`].
    pub fn settings(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadSettings, message, help)
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Input(error) => error.kind(),
            Self::Compute(_) if self.is_out_of_memory() => ErrorKind::OutOfMemory,
            Self::Compute(_) => ErrorKind::Device,
        }
    }

    /// For a model, a task, a criterion or a folder of Python that this program does not have.
    #[doc(hidden)]
    pub fn unknown_extension(kind: &str, name: &str) -> Self {
        Self::settings(
            format!("the {kind} {name} is not part of this program"),
            "check the name; what fairseq took from --user-dir is an extension here, a small Rust crate: see docs/extensions.md",
        )
    }

    /// Puts the name of the file that was being read before an input error's message.
    #[must_use]
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Input(error) => error.within(place).into(),
            other => other,
        }
    }

    /// Says that a failed operation on tensors was one of an extension's `code`, and not the device's fault.
    #[doc(hidden)]
    #[must_use]
    pub fn in_code_of(self, code: impl std::fmt::Display) -> Self {
        match &self {
            Self::Compute(error)
                if !self.is_out_of_memory()
                    && !matches!(without_backtrace(error), candle_core::Error::Cuda(_)) =>
            {
                Self::new(
                    ErrorKind::Device,
                    format!("in {code}: {error}"),
                    "check the shapes and types in that code; with RUST_BACKTRACE=1, candle shows the place",
                )
            }
            _ => self,
        }
    }

    /// Whether a GPU had no room for something. It can still be used.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Compute(error) if ferroseq_kernels::is_out_of_memory(error))
    }

    /// What the user can do.
    pub fn help(&self) -> &str {
        match self {
            Self::Input(error) => error.help(),
            Self::Compute(_) if self.is_out_of_memory() => {
                "the GPU is out of memory; lower --max-tokens or --batch-size"
            }
            Self::Compute(_) => "this is a fault of the device or of ferroseq; please report it",
        }
    }
}

fn without_backtrace(error: &candle_core::Error) -> &candle_core::Error {
    match error {
        candle_core::Error::WithBacktrace { inner, .. } => without_backtrace(inner),
        other => other,
    }
}
