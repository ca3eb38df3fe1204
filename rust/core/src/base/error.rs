//! The error that every stage returns.

use std::error::Error as StdError;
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
    /// The namespace, table, branch, version or index does not exist.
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
///
/// Its [`source`](StdError::source) is the chain of Lance's, the store's and the system's errors
/// behind it. They are kept as text with credentials blanked, so they cannot be downcast.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[source]
    source: Option<Cause>,
}

/// The text of a foreign error. The error itself could show credentials in its `Debug` form.
#[derive(Debug, Clone)]
struct Cause {
    message: String,
    source: Option<Box<Cause>>,
}

impl Cause {
    fn of(error: &dyn StdError) -> Self {
        Self {
            message: without_source_locations(&error.to_string()),
            source: error.source().map(|source| Box::new(Self::of(source))),
        }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Cause {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|cause| cause as _)
    }
}

impl Error {
    /// An error of the given kind.
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    /// An error with the message of a foreign one, which becomes its source.
    fn caused_by(kind: ErrorKind, error: &dyn StdError) -> Self {
        let cause = Cause::of(error);
        Self {
            kind,
            message: cause.message.clone(),
            source: Some(cause),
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
        let message = format!("{place}: {}", self.message);
        Self { message, ..self }
    }

    /// The same error, where the caller knows better what it means.
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Rewrites the message, and that of every source.
    pub(crate) fn map_messages(mut self, rewrite: &dyn Fn(&str) -> String) -> Self {
        self.message = rewrite(&self.message);
        let mut next = self.source.as_mut();
        while let Some(cause) = next {
            cause.message = rewrite(&cause.message);
            next = cause.source.as_deref_mut();
        }
        self
    }
}

#[doc(hidden)]
impl From<lance::Error> for Error {
    fn from(error: lance::Error) -> Self {
        use lance::Error as Lance;
        if let Lance::Namespace { source, .. } = &error
            && let Some(own) = source.downcast_ref::<Self>()
        {
            return own.clone();
        }
        let kind = match &error {
            _ if error.is_commit_status_unknown() => ErrorKind::CommitUnknown,
            Lance::InvalidInput { .. }
            | Lance::NotSupported { .. }
            | Lance::SchemaMismatch { .. }
            | Lance::FieldNotFound { .. }
            | Lance::InvalidRef { .. }
            | Lance::InvalidTableLocation { .. } => ErrorKind::InvalidInput,
            Lance::DatasetNotFound { .. }
            | Lance::IndexNotFound { .. }
            | Lance::RefNotFound { .. } => ErrorKind::NotFound,
            Lance::CommitConflict { .. }
            | Lance::RetryableCommitConflict { .. }
            | Lance::IncompatibleTransaction { .. }
            | Lance::TooMuchWriteContention { .. } => ErrorKind::Stale,
            Lance::Internal { .. } | Lance::Index { .. } | Lance::Arrow { .. } => {
                ErrorKind::Internal
            }
            _ => ErrorKind::Storage,
        };
        Self::caused_by(kind, &error)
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
                Self::caused_by(ErrorKind::$kind, &error)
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
