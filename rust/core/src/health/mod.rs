//! The state of committed indexes, whoever built them.

pub(crate) mod listing;
pub(crate) mod superseded;
