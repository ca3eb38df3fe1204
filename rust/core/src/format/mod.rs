//! The folders and files of an index, and all that knows the insides of Lance's files.

pub(crate) mod bands;
pub(crate) mod blocks;
pub(crate) mod concat;
pub(crate) mod containers;
pub(crate) mod copy;
pub(crate) mod index_file;
pub(crate) mod output;
pub(crate) mod parted_file;
pub(crate) mod pipelined_file;
pub(crate) mod posting_lists;
pub(crate) mod row_sets;
pub(crate) mod sized_reader;
pub(crate) mod zones;
