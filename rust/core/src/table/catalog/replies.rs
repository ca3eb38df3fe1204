//! What a catalog's failures mean.

use lance_namespace::NamespaceError as Reply;

use crate::base::error::{Error, ErrorKind};

/// A proxy's error can be a whole page.
const MOST_CHARACTERS: usize = 600;

/// Lance's client has only text for a failed request, and for a reply that is not the catalog's.
const NO_REPLY: &str = "Failed to execute request";
const REFUSALS: [&str; 2] = ["status=401", "status=403"];
const OVERLOADS: [&str; 4] = ["status=429", "status=502", "status=503", "status=504"];

fn reply_in(error: &lance::Error) -> Option<&Reply> {
    match error {
        lance::Error::Namespace { source, .. } => source.downcast_ref(),
        _ => None,
    }
}

fn says(reply: &Reply, texts: &[&str]) -> bool {
    texts.iter().any(|text| reply.message().contains(text))
}

/// Whether the same request may soon succeed.
pub(super) fn is_transient(error: &lance::Error) -> bool {
    reply_in(error).is_some_and(|reply| match reply {
        Reply::ServiceUnavailable { .. } | Reply::Throttling { .. } => true,
        _ => says(reply, &[NO_REPLY]) || says(reply, &OVERLOADS),
    })
}

/// Says what `catalog` did, in a message without `scrub`'s secrets.
pub(super) fn explain(catalog: &str, error: lance::Error, scrub: &dyn Fn(&str) -> String) -> Error {
    let Some(reply) = reply_in(&error) else {
        return Error::from(error).at(catalog).map_messages(scrub);
    };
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
        _ if says(reply, &REFUSALS) => (ErrorKind::Storage, "refused"),
        _ if says(reply, &[NO_REPLY]) => (ErrorKind::Storage, "did not answer"),
        _ => (ErrorKind::Storage, "failed"),
    };
    let reply = scrub(&reply.to_string());
    let reply: String = reply.chars().take(MOST_CHARACTERS).collect();
    Error::new(kind, format!("{catalog} {outcome}: {reply}"))
}
