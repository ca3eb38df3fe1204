//! A Lance table: how it is opened and committed to, and what its versions hold.

pub(crate) mod address;
pub(crate) mod catalog;
pub(crate) mod column;
pub(crate) mod commit;
mod commit_handler;
pub(crate) mod data_files;
pub(crate) mod deferred_remaps;
pub(crate) mod filter;
pub(crate) mod first_coverage;
pub(crate) mod fragments;
pub(crate) mod history;
mod local_reads;
mod location;
mod preview;
mod row_range;
mod row_sizes;
pub(crate) mod sample;
mod secrets;
mod segments;
pub(crate) mod shared_scan;
pub(crate) mod snapshots;
mod source;
pub(crate) mod sql;
pub(crate) mod stamp;
pub(crate) mod storage;
mod target;
pub(crate) mod uploads;
pub(crate) mod values;
pub(crate) mod versions;
mod writable;

pub(crate) use self::preview::Preview;
pub(crate) use self::row_range::RowRange;
pub(crate) use self::segments::{existing_index, segments, segments_named, stored_segments};
pub(crate) use self::source::{Table, is_absent};
pub(crate) use self::target::Target;
pub(crate) use self::writable::check_writable;
