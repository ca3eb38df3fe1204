//! The names of tables and namespaces, which are lists of parts.

use crate::base::error::{Error, Result};

/// The parts joined by dots, with backticks round any that is not a plain word.
pub(crate) fn text(id: &[String]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let parts = id.iter().map(|part| match part.chars().all(is_plain) {
        true if !part.is_empty() => part.clone(),
        _ => format!("`{}`", part.replace('`', "``")),
    });
    parts.collect::<Vec<_>>().join(".")
}

/// Refuses what a catalog could take for another name, or for a path out of its root.
pub(crate) fn check(id: &[String]) -> Result<()> {
    if id.iter().any(|part| part.contains(['/', '\\'])) {
        // It is not repeated, because a URI may hold a password.
        return Err(Error::invalid(
            "with a namespace, a table is given by a name such as db.docs, and not by a path or URI",
        ));
    }
    let is_bad = |part: &String| part.chars().all(|c| c == '.') || part.contains(char::is_control);
    if id.iter().any(is_bad) {
        return Err(Error::invalid(
            "a part of a name cannot be empty, be only dots, or hold a control character",
        ));
    }
    Ok(())
}
