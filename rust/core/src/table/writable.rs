//! Tells whether this release's commits are safe on a table.

use std::collections::HashSet;

use lance_table::feature_flags::can_write_dataset;
use lance_table::format::{Fragment, Manifest, WriterVersion};

use crate::base::error::{Error, Result};

/// The first commit after an older release's recomputes the coverage of every index.
const OLDEST_WRITER: (u64, u64, u64) = (0, 8, 15);

/// Refuses a table that only a newer Lance may write, or that a commit would first migrate.
///
/// Lance migrates within the commit, after the transaction is applied, so an index or an append in
/// it would rest on row counts or field ids that no longer hold.
pub(crate) fn check_writable(manifest: &Manifest) -> Result<()> {
    if !can_write_dataset(manifest.writer_feature_flags) {
        return Err(Error::invalid(format!(
            "only a newer Lance than this release's may write the table (writer flags {:#x}); \
             upgrade lance-indexer, or turn the feature off with that newer Lance. With stable row \
             ids, dropping the scalar indexes that Lance 15 built or updated does that",
            manifest.writer_feature_flags
        )));
    }
    let fragments = || manifest.fragments.iter();
    let migrated = if fragments().any(repeats_a_field) {
        "field ids"
    } else if is_old(manifest.writer_version.as_ref()) || !fragments().all(has_row_counts) {
        "row counts and index coverage"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "the table was last written by so old a Lance that the next commit migrates its \
         {migrated}; make that commit with a current Lance first, such as pylance's \
         dataset.delete(\"false\"), which deletes no row"
    )))
}

fn is_old(writer: Option<&WriterVersion>) -> bool {
    writer.is_none_or(|writer| {
        let release = writer.lance_lib_version();
        writer.library == "lance"
            && release.is_none_or(|it| (it.major, it.minor, it.patch) < OLDEST_WRITER)
    })
}

fn has_row_counts(fragment: &Fragment) -> bool {
    let deletions = fragment.deletion_file.as_ref();
    fragment.physical_rows.is_some() && deletions.is_none_or(|it| it.num_deleted_rows.is_some())
}

fn repeats_a_field(fragment: &Fragment) -> bool {
    let mut seen = HashSet::new();
    let mut fields = fragment.files.iter().flat_map(|file| file.fields.iter());
    // A negative id marks a column that a later file replaces.
    fragment.files.len() > 1 && fields.any(|id| *id >= 0 && !seen.insert(*id))
}
