//! Moves sorted rows from the tasks of one round to those of the next.

pub(crate) mod exchange;
pub(crate) mod spill;
