//! Has Lance's trainer build the parts that `words.rs` does not.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringBuilder, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{FutureExt, StreamExt};
use lance_core::ROW_ID;
use lance_index::progress::noop_progress;
use lance_index::scalar::inverted::{
    InvertedIndexParams, InvertedIndexPlugin, doc_index_storage_column,
};
use uuid::Uuid;

use super::documents::Documents;
use super::folder::Folder;
use crate::base::error::Result;
use crate::family::feed::feed;
use crate::format::output::Output;
use crate::table::values::{Scan, VALUE, row_ids};
use crate::table::{RowRange, Target};

/// Writes the staged parts of `rows`, or without any a finished, empty segment.
pub(super) async fn write(
    target: &Target,
    params: InvertedIndexParams,
    threads: usize,
    rows: &RowRange,
    staging_number: Option<u32>,
    attempt: Uuid,
) -> Result<Output> {
    let documents = Documents::of(target)?;
    // Each thread works on one batch, and has one waiting.
    let bytes = crate::table::values::batch_bytes(target) / threads.max(1);
    let scan = Scan::new(target, rows).column(&documents.scanned);
    let scan = scan.with_row_id().batch_bytes(bytes);
    let (mut schema, mut batches) = (scan.schema(), scan.stream()?);
    if documents.has_lists {
        let by_element = params.get_document_granularity().is_list_element();
        let ranks = if by_element { documents.list_depth } else { 0 };
        let mut fields = vec![
            Field::new(VALUE, DataType::LargeUtf8, false),
            Field::new(ROW_ID, DataType::UInt64, false),
        ];
        let coordinate = |rank| Field::new(doc_index_storage_column(rank), DataType::UInt32, false);
        fields.extend((0..ranks).map(coordinate));
        schema = Arc::new(Schema::new(fields));
        let schema = schema.clone();
        batches = (batches.map(move |batch| flatten(&documents, &batch?, &schema, ranks))).boxed();
    }
    let store = Folder::open(target, attempt).await?;
    let train = |rows| {
        // Lance uses the fragments only to number its staged parts.
        let (fragments, progress) = (staging_number.map(|number| vec![number]), noop_progress());
        InvertedIndexPlugin::train_inverted_index(rows, store.as_ref(), params, fragments, progress)
            .boxed()
    };
    let created = feed(schema, batches, train).await?;
    let files = created
        .files
        .into_iter()
        .map(|file| (file.path, file.size_bytes));
    Ok(Output::new(
        attempt,
        created.index_details,
        created.index_version as i32,
        files,
    ))
}

/// One row for each document: its text, its row's id, and its place in the first `ranks` lists.
fn flatten(
    documents: &Documents,
    batch: &RecordBatch,
    schema: &SchemaRef,
    ranks: usize,
) -> Result<RecordBatch> {
    let (mut texts, mut ids) = (LargeStringBuilder::new(), Vec::new());
    let mut places = vec![Vec::new(); ranks];
    for (row, id) in row_ids(batch).iter().enumerate() {
        documents.each(&batch[VALUE], row, ranks > 0, &mut |text, place| {
            texts.append_value(text);
            ids.push(*id);
            (places.iter_mut().zip(place)).for_each(|(column, nth)| column.push(*nth));
        });
    }
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(texts.finish()), Arc::new(UInt64Array::from(ids))];
    columns.extend(
        places
            .into_iter()
            .map(|column| Arc::new(UInt32Array::from(column)) as ArrayRef),
    );
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
