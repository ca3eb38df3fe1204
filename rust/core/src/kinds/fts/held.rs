//! Which rows a full-text partition or segment holds, and which it need not.

use arrow::array::{Array, AsArray};
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::json::decode_json;
use lance_core::ROW_ID;
use lance_index::scalar::IndexStore;
use lance_index::scalar::inverted::{DOCS_FILE, InvertedIndexParams};
use lance_index::scalar::lance_format::LanceIndexStore;

use super::documents::Documents;
use super::tokenizer;
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::family::accounting::{Held, Omissions};
use crate::format::output::Output;
use crate::table::Target;
use crate::table::values::VALUE;

/// The rows in the documents files of an output's parts.
pub(super) async fn rows(
    target: &Target,
    params: &InvertedIndexParams,
    output: &Output,
) -> Result<Held> {
    let store = LanceIndexStore::from_dataset_for_new(&target.dataset, &output.uuid)?;
    let (store, mut held) = (&store, Held::default());
    let names = output.files.iter().map(|(name, _)| name.clone());
    let names = Vec::from_iter(names.filter(|name| name.ends_with(DOCS_FILE)));
    let open = |name: String| async move { Ok(store.open_index_file(&name).await?) };
    for file in read_each(names, open).await? {
        held.read(file.as_ref(), ROW_ID, file.num_rows()).await?;
    }
    if params.get_document_granularity().is_list_element() {
        // A row comes once for each of its elements.
        held.repeats = 0;
    }
    Ok(held)
}

/// A row without a token is no document.
pub(super) fn omissions(target: &Target, params: &InvertedIndexParams) -> Result<Omissions> {
    let (documents, mut tokenizer) = (Documents::of(target)?, tokenizer::build(params)?);
    let by_element = params.get_document_granularity().is_list_element();
    Ok(Omissions {
        column: documents.scanned.clone(),
        reason: Box::new(move |batch, row| {
            let (values, mut has_token) = (&batch[VALUE], false);
            if values.is_null(row) {
                return Some("null");
            }
            let mut read =
                |text: &str, _: &[u32]| has_token |= tokenizer.token_stream_for_doc(text).advance();
            match values.as_binary_opt::<i64>() {
                Some(json) => read(&decode_json(json.value(row)), &[]),
                None => documents.each(values, row, by_element, &mut read),
            }
            (!has_token).then_some("no token")
        }),
    })
}
