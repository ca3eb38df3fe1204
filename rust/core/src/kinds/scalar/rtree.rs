//! Builds and merges an `rtree`: boxes in the order of a Hilbert curve, which Lance packs into
//! pages. Lance's own sort would copy every box into the temporary folder.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, StructArray, UInt32Array};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance_core::ROW_ID;
use lance_datafusion::chunker::chunk_concat_stream;
use lance_geo::bbox::BoundingBox;
use lance_index::pb::RTreeIndexDetails;
use lance_index::scalar::rtree::{
    DEFAULT_RTREE_PAGE_SIZE, RTreeIndexPlugin, extract_bounding_boxes,
};
use lance_index::scalar::{CreatedIndex, IndexReader, IndexStore};
use prost_types::Any;
use roaring::RoaringTreemap;
use serde_json::Value;

use super::input::ids;
use super::sort::{Keys, Sorter, flatten};
use crate::base::error::{Error, Result};
use crate::family::accounting::Held;
use crate::family::feed::feed;
use crate::format::row_sets::decode_row_map;
use crate::table::values::Scan;
use crate::table::{RowRange, Target};

pub(super) const PAGE_SIZE: &str = "page_size";
/// In version 0, its first rows are the leaves: a box and a row id.
const PAGES_FILE: &str = "page_data.lance";
const NULLS_FILE: &str = "nulls.lance";
const CORNERS: [&str; 4] = ["xmin", "ymin", "xmax", "ymax"];

/// Batches of a geometry and a row id.
type Geometries = BoxStream<'static, Result<RecordBatch>>;

pub(super) async fn build(
    target: &Target,
    params: &Value,
    rows: &RowRange,
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    let read = || Scan::new(target, rows).with_row_id().stream();
    write(
        target,
        params,
        [read()?, read()?],
        RoaringTreemap::new(),
        store,
    )
    .await
}

pub(super) async fn merge(
    target: &Target,
    params: &Value,
    parts: &[Arc<dyn IndexStore>],
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    const BOXES_AT_ONCE: usize = 1 << 16;
    let (mut blocks, mut nulls) = (Vec::new(), RoaringTreemap::new());
    for part in parts {
        nulls |= null_rows(part.as_ref()).await?;
        let pages = part.open_index_file(PAGES_FILE).await?;
        let count = leaves(pages.as_ref())?;
        for start in (0..count).step_by(BOXES_AT_ONCE) {
            blocks.push((pages.clone(), start..count.min(start + BOXES_AT_ONCE)));
        }
    }
    let read = || {
        let reads = Vec::from_iter(blocks.iter().cloned().map(|(pages, rows)| {
            async move { Ok::<_, Error>(pages.read_range(rows, None).await?) }.boxed()
        }));
        stream::iter(reads).buffered(2).boxed()
    };
    let passes = [read(), read()];
    write(target, params, passes, nulls, store).await
}

/// The first pass finds the extent that the curve fills, and the second sorts.
async fn write(
    target: &Target,
    params: &Value,
    [mut first, second]: [Geometries; 2],
    mut nulls: RoaringTreemap,
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    let (mut extent, mut count) = (BoundingBox::new(), 0);
    while let Some(batch) = first.try_next().await? {
        let all = extract_bounding_boxes(batch.column(0), batch.schema_ref().field(0))?;
        extent.add_geo_arrow_array(&all)?;
        count += boxes(&batch)?.len();
        if let Some(valid) = batch.column(0).logical_nulls() {
            nulls.extend(
                (0..valid.len())
                    .filter(|row| valid.is_null(*row))
                    .map(|row| ids(&batch)[row]),
            );
        }
    }
    let keys = Keys::new(
        [DataType::UInt32]
            .into_iter()
            .chain(CORNERS.map(|_| DataType::Float64)),
    )?;
    let add = move |sorter: &mut Sorter, batch: &RecordBatch| {
        let boxes = boxes(batch)?;
        let places = boxes
            .iter()
            .map(|(corners, _)| place_on_curve(corners, &extent));
        let mut columns: Vec<ArrayRef> = vec![Arc::new(UInt32Array::from_iter_values(places))];
        for corner in 0..CORNERS.len() {
            let values = boxes.iter().map(|(corners, _)| corners[corner]);
            columns.push(Arc::new(Float64Array::from_iter_values(values)));
        }
        sorter.add(&columns, &Vec::from_iter(boxes.iter().map(|(_, id)| *id)))
    };
    let sorted = Sorter::sort(target, &keys, second, add).await?;

    let corners = Fields::from_iter(CORNERS.map(|name| Field::new(name, DataType::Float64, false)));
    let extension = HashMap::from([("ARROW:extension:name".into(), "geoarrow.box".into())]);
    let schema = Arc::new(Schema::new(vec![
        Field::new("bbox", DataType::Struct(corners.clone()), false).with_metadata(extension),
        Field::new(ROW_ID, DataType::UInt64, false),
    ]));
    let leaves = flatten(sorted, keys).map(|sorted| {
        let (columns, ids) = sorted?;
        let boxes = StructArray::try_new(corners.clone(), columns[1..].to_vec(), None)?;
        Ok(RecordBatch::try_new(
            schema.clone(),
            vec![Arc::new(boxes), Arc::new(ids)],
        )?)
    });
    let page_size = params[PAGE_SIZE]
        .as_u64()
        .map_or(DEFAULT_RTREE_PAGE_SIZE, |size| size as u32);
    let pack = |leaves| {
        // In a tree of one level, Lance makes a page of each batch.
        let pages = chunk_concat_stream(leaves, page_size as usize);
        RTreeIndexPlugin::write_index(pages, count, extent, store, page_size).boxed()
    };
    let pages = feed(schema.clone(), leaves.boxed(), pack).await?;
    Ok(CreatedIndex {
        index_details: Any::from_msg(&RTreeIndexDetails::default())?,
        index_version: 0,
        files: vec![
            pages,
            RTreeIndexPlugin::write_nulls(store, nulls.into()).await?,
        ],
    })
}

/// The corners and the row id of each geometry that is neither null nor empty.
fn boxes(batch: &RecordBatch) -> Result<Vec<([f64; 4], u64)>> {
    let all = extract_bounding_boxes(batch.column(0), batch.schema_ref().field(0))?;
    let (lower, upper) = (all.lower().raw_buffers(), all.upper().raw_buffers());
    let valid = batch.column(0).logical_nulls();
    let rows =
        (0..batch.num_rows()).filter(|row| valid.as_ref().is_none_or(|valid| valid.is_valid(*row)));
    let boxes = rows.map(|row| {
        (
            [lower[0][row], lower[1][row], upper[0][row], upper[1][row]],
            ids(batch)[row],
        )
    });
    Ok(boxes
        .filter(|([left, bottom, right, top], _)| !(left > right || bottom > top))
        .collect())
}

/// How far along a Hilbert curve through `extent` the centre of a box lies.
fn place_on_curve([left, bottom, right, top]: &[f64; 4], extent: &BoundingBox) -> u32 {
    let cell =
        |centre: f64, least: f64, most: f64| ((centre - least) / (most - least) * 65_535.0) as u16;
    let mut x = cell(left.midpoint(*right), extent.minx(), extent.maxx());
    let mut y = cell(bottom.midpoint(*top), extent.miny(), extent.maxy());
    let mut place = 0;
    for bit in (0..u16::BITS).rev() {
        let (is_right, is_top) = ((x >> bit) & 1, (y >> bit) & 1);
        place = (place << 2) | u32::from((3 * is_right) ^ is_top);
        if is_top == 0 {
            (x, y) = if is_right == 1 { (!y, !x) } else { (y, x) };
        }
    }
    place
}

/// Why a row has no leaf and is not among the nulls, if that is right.
pub(super) fn omission(batch: &RecordBatch, row: usize) -> Option<&'static str> {
    let row = batch.slice(row, 1);
    let is_empty = row.column(0).logical_null_count() == 0 && boxes(&row).ok()?.is_empty();
    is_empty.then_some("empty geometry")
}

pub(super) async fn held(store: &dyn IndexStore) -> Result<Held> {
    let mut held = Held {
        rows: null_rows(store).await?,
        ..Held::default()
    };
    let pages = store.open_index_file(PAGES_FILE).await?;
    held.read(pages.as_ref(), "id", leaves(pages.as_ref())?)
        .await?;
    Ok(held)
}

fn leaves(pages: &dyn IndexReader) -> Result<usize> {
    let count = pages
        .schema()
        .metadata
        .get("num_items")
        .and_then(|count| count.parse().ok());
    count.ok_or_else(|| Error::internal(format!("{PAGES_FILE} does not count its leaves")))
}

async fn null_rows(store: &dyn IndexStore) -> Result<RoaringTreemap> {
    let nulls = store
        .open_index_file(NULLS_FILE)
        .await?
        .read_range(0..1, None)
        .await?;
    decode_row_map(nulls.column(0).as_binary::<i32>().value(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_on_the_curve_are_neighbours_in_the_plane() {
        let extent = r#"{"minx": 0.0, "miny": 0.0, "maxx": 16.0, "maxy": 16.0}"#;
        let extent: BoundingBox = serde_json::from_str(extent).unwrap();
        let mut cells = Vec::from_iter((0..256_i32).map(|cell| (cell % 16, cell / 16)));
        cells.sort_by_key(|&(x, y)| place_on_curve(&[x, y, x + 1, y + 1].map(f64::from), &extent));
        for pair in cells.windows(2) {
            assert_eq!(
                pair[0].0.abs_diff(pair[1].0) + pair[0].1.abs_diff(pair[1].1),
                1
            );
        }
    }
}
