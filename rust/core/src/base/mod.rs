//! What every other folder uses: errors, limits, options, versioned documents and threads.

pub(crate) mod concurrent;
pub(crate) mod cores;
pub(crate) mod document;
pub(crate) mod error;
pub(crate) mod limits;
pub(crate) mod opaque;
pub(crate) mod options;
pub(crate) mod tiers;
