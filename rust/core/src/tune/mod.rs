//! Finds the cheapest search options with which a vector index reaches a recall.
//!
//! The queries are some of the table's own vectors. Each one's own row is left
//! out of the truth and of what the index finds.

pub(crate) mod job;
mod request;
mod subject;
mod trials;

pub use self::request::{Tuned, Tuning};
