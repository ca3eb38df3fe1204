//! The error that every stage returns.

use std::fmt::Display;

/// The result of any operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller can act on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, an option or the data handed in is wrong.
    InvalidInput,
    /// The table has too few rows to train the index. More rows mend it.
    TooFewRows,
    /// The table or the index does not exist.
    NotFound,
    /// An index of that name exists, and `replace` is off.
    AlreadyExists,
    /// The table changed under a segment. Planning again keeps the work that still holds.
    Stale,
    /// Someone else created or dropped the index. Planning again would undo their change.
    Conflict,
    /// Reading or writing failed.
    Storage,
    /// The commit may or may not have happened. Committing the same results again finds out.
    CommitUnknown,
    /// A fault in this crate or in Lance.
    Internal,
}

/// An error with a message that names its cause.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of the given kind.
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn stale(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Stale, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Puts where it happened before the message.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

#[doc(hidden)]
impl From<lance::Error> for Error {
    fn from(error: lance::Error) -> Self {
        use lance::Error as Lance;
        let kind = match &error {
            _ if error.is_commit_status_unknown() => ErrorKind::CommitUnknown,
            Lance::InvalidInput { .. }
            | Lance::NotSupported { .. }
            | Lance::SchemaMismatch { .. }
            | Lance::FieldNotFound { .. }
            | Lance::InvalidTableLocation { .. } => ErrorKind::InvalidInput,
            Lance::DatasetNotFound { .. } | Lance::IndexNotFound { .. } => ErrorKind::NotFound,
            Lance::CommitConflict { .. }
            | Lance::RetryableCommitConflict { .. }
            | Lance::IncompatibleTransaction { .. }
            | Lance::TooMuchWriteContention { .. } => ErrorKind::Stale,
            Lance::Internal { .. } | Lance::Index { .. } | Lance::Arrow { .. } => {
                ErrorKind::Internal
            }
            _ => ErrorKind::Storage,
        };
        Self::new(kind, without_source_locations(&error.to_string()))
    }
}

/// Lance ends each message with `, <file>.rs:<line>:<column>`, a path on the machine that built it.
fn without_source_locations(message: &str) -> String {
    let is_location = |part: &&str| {
        let part = part.trim_start_matches("location: ");
        part.contains(".rs:") && part.ends_with(|c: char| c.is_ascii_digit()) && !part.contains(' ')
    };
    let parts: Vec<_> = message.split(", ").filter(|p| !is_location(p)).collect();
    parts.join(", ")
}

macro_rules! convert {
    ($($source:ty => $kind:ident),* $(,)?) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::new(ErrorKind::$kind, error.to_string())
            }
        }
    )*};
}

convert! {
    arrow::error::ArrowError => Internal,
    prost::DecodeError => Internal,
    prost::EncodeError => Internal,
    serde_json::Error => Internal,
    tokio::task::JoinError => Internal,
    object_store::Error => Storage,
    std::io::Error => Storage,
}

/// Names some numbered things in a message: "task 3" or "tasks 0, 1, 2".
pub(crate) fn numbered<N: ToString>(noun: &str, numbers: impl IntoIterator<Item = N>) -> String {
    const MOST_NAMED: usize = 10;
    let mut numbers = numbers.into_iter();
    let first = numbers.by_ref().take(MOST_NAMED).map(|n| n.to_string());
    let first: Vec<_> = first.collect();
    match (first.len(), numbers.count()) {
        (1, _) => format!("{noun} {}", first[0]),
        (_, 0) => format!("{noun}s {}", first.join(", ")),
        (_, more) => format!("{noun}s {} and {more} more", first.join(", ")),
    }
}
