//! What a catalog's failures mean.

use lance_namespace::NamespaceError as Reply;

use crate::base::error::{Error, ErrorKind};

/// A proxy's error can be a whole page.
const MOST_CHARACTERS: usize = 600;

/// Says what `catalog` did, in a message without `scrub`'s secrets.
pub(super) fn explain(catalog: &str, error: lance::Error, scrub: &dyn Fn(&str) -> String) -> Error {
    let reply = match &error {
        lance::Error::Namespace { source, .. } => source.downcast_ref::<Reply>(),
        _ => None,
    };
    let Some(reply) = reply else {
        return Error::from(error).at(catalog).map_messages(scrub);
    };
    // Lance's client has only text for a failed request, and for a reply that is not the catalog's.
    let says = |texts: &[&str]| texts.iter().any(|text| reply.message().contains(text));
    let (kind, outcome) = match reply {
        Reply::NamespaceNotFound { .. }
        | Reply::TableNotFound { .. }
        | Reply::TableBranchNotFound { .. }
        | Reply::TableVersionNotFound { .. } => (ErrorKind::NotFound, "answered"),
        Reply::NamespaceAlreadyExists { .. } | Reply::TableAlreadyExists { .. } => {
            (ErrorKind::AlreadyExists, "answered")
        }
        Reply::ConcurrentModification { .. } => (ErrorKind::Conflict, "answered"),
        Reply::InvalidInput { .. }
        | Reply::Unsupported { .. }
        | Reply::NamespaceNotEmpty { .. } => (ErrorKind::InvalidInput, "answered"),
        Reply::PermissionDenied { .. } | Reply::Unauthenticated { .. } => {
            (ErrorKind::Storage, "refused")
        }
        _ if says(&["status=401", "status=403"]) => (ErrorKind::Storage, "refused"),
        _ if says(&["Failed to execute request"]) => (ErrorKind::Storage, "did not answer"),
        _ => (ErrorKind::Storage, "failed"),
    };
    let reply = scrub(&reply.to_string());
    let reply: String = reply.chars().take(MOST_CHARACTERS).collect();
    Error::new(kind, format!("{catalog} {outcome}: {reply}"))
}
