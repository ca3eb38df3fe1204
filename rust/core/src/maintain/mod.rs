//! Keeps a table healthy: compacts its fragments, brings its indexes up to date in the same commit,
//! and removes old versions.
//!
//! No index is remapped. Every segment over a rewritten fragment is built again from the new rows,
//! on a [preview](crate::table::Preview) of the table that nobody else sees.

mod agenda;
mod cleanup;
mod commit;
mod deletions;
mod indexes;
pub(crate) mod job;
pub(crate) mod leftovers;
mod policy;
mod receipts;
pub(crate) mod report;
pub(crate) mod request;
mod rewrite;
mod transaction;
