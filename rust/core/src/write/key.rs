//! A job's key and its table's: Lance's unenforced primary key, which lies in the fields' metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema as ArrowSchema};
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_core::datatypes::{
    LANCE_UNENFORCED_PRIMARY_KEY as IS_KEY, LANCE_UNENFORCED_PRIMARY_KEY_POSITION as POSITION,
    Schema, format_field_path_minimal, parse_field_path,
};
use lance_file::version::ConcreteFileVersion;

use super::prepare::existing;
use super::setup;
use crate::base::error::{Error, Result};
use crate::build::request::IndexConfig;
use crate::job::Context;
use crate::kinds::Kind;
use crate::lookup;
use crate::table::column::Column;
use crate::table::commit::{until_known, until_won};
use crate::table::{self, Table};

/// The kinds of index that find keys. A sink creates the first.
const KINDS: [&str; 2] = ["btree", "bitmap"];

/// The key's columns among `rows`, in the key's order.
fn of_rows(rows: &ArrowSchema) -> Vec<&Field> {
    let place = |field: &Field| {
        let is_marked = |name: &&str| field.metadata().contains_key(*name);
        [IS_KEY, POSITION].into_iter().find(is_marked)?;
        let field = lance_core::datatypes::Field::try_from(field).ok()?;
        field.unenforced_primary_key_position
    };
    let fields = rows.fields().iter().map(AsRef::as_ref);
    let mut key = Vec::from_iter(fields.filter_map(|field| Some((place(field)?, field))));
    key.sort_by_key(|(place, _)| *place);
    key.into_iter().map(|(_, field)| field).collect()
}

/// The paths of the table's key, in its order.
pub(super) fn of_table(table: &Schema) -> Result<Vec<String>> {
    let key = table.unenforced_primary_key().into_iter();
    key.map(|field| Ok(table.field_path_minimal(field.id)?))
        .collect()
}

/// The ids that the key of `rows` has in `table`. There are none if the rows are only appended.
pub(super) fn ids(rows: &ArrowSchema, table: &Schema) -> Vec<i32> {
    let id = |ours: &Field| Some(table.fields.iter().find(|it| it.name == *ours.name())?.id);
    of_rows(rows).into_iter().filter_map(id).collect()
}

/// Refuses a key that cannot be looked up, or that is not the table's. Reads no rows.
pub(super) fn check(rows: &ArrowSchema, table: Option<&Dataset>) -> Result<()> {
    let key = of_rows(rows);
    key.iter().try_for_each(|field| check_column(field))?;
    let Some(dataset) = table else {
        return Ok(());
    };
    let ours = Vec::from_iter(key.iter().map(|it| format_field_path_minimal(&[it.name()])));
    let theirs = of_table(dataset.schema())?;
    if !theirs.is_empty() && BTreeSet::from_iter(&ours) != BTreeSet::from_iter(&theirs) {
        let ours = match ours.is_empty() {
            true => "none, so its rows could repeat a key".into(),
            false => format!("({})", ours.join(", ")),
        };
        return Err(Error::invalid(format!(
            "the table's primary key is ({}), and the job has {ours}; declare the table's key",
            theirs.join(", ")
        )));
    }
    let stored = ArrowSchema::from(dataset.schema());
    let stored = key.iter().filter_map(|it| stored.fields().find(it.name()));
    for (_, field) in stored {
        check_type(field)?;
    }
    // Lance's reader of legacy files wants row ids, which a fragment gets only at its commit.
    let is_legacy = setup::file_version(dataset) == ConcreteFileVersion::V1;
    if !key.is_empty() && is_legacy && dataset.manifest().uses_stable_row_ids() {
        return Err(Error::invalid(
            "a table with stable row ids takes upserts from file version 2.0 on; write it again",
        ));
    }
    Ok(())
}

fn check_column(field: &Field) -> Result<()> {
    if field.is_nullable() {
        let name = field.name();
        return Err(Error::invalid(format!(
            "the key's column {name} may be null; declare it NOT NULL"
        )));
    }
    check_type(field)
}

fn check_type(field: &Field) -> Result<()> {
    let why = match field.data_type() {
        kind if kind.is_floating() => "equal floating-point numbers can differ in their bits",
        DataType::Dictionary(..) => "it is dictionary-encoded",
        _ => return lookup::check_key(field),
    };
    Err(Error::invalid(format!(
        "column {} of type {} cannot be part of a key: {why}",
        field.name(),
        field.data_type()
    )))
}

/// Refuses a key that a table without one cannot take up, because a row has a null in it. Reads only
/// those of its columns that allow nulls.
pub(super) async fn check_rows(rows: &ArrowSchema, dataset: &Dataset) -> Result<()> {
    let schema = dataset.schema();
    let may_be_null = |id: &i32| schema.field_by_id(*id).is_some_and(|field| field.nullable);
    let nullable = Vec::from_iter(ids(rows, schema).into_iter().filter(may_be_null));
    for column in Vec::from_iter(nullable.iter().filter_map(|id| Column::by_id(schema, *id))) {
        let mut scan = dataset.scan();
        scan.filter_expr(column.expr().is_null());
        scan.empty_project()?.with_row_id().use_scalar_index(false);
        let nulls = scan.count_rows().await?;
        if nulls > 0 {
            return Err(Error::invalid(format!(
                "column {} cannot be part of the key, since it is null in {nulls} of the table's \
                 rows; delete them, or give them a value",
                column.path
            )));
        }
    }
    Ok(())
}

/// Gives a table without a key that of `rows`, whose columns then take no nulls.
///
/// Rows that share a key stay until it changes: Lance does not enforce a key either.
pub(super) async fn record(table: &Table, rows: &ArrowSchema) -> Result<()> {
    if of_rows(rows).is_empty() {
        return Ok(());
    }
    let attempt = || async {
        let latest = table.latest_writable().await?;
        check(rows, Some(&latest))?;
        if !latest.schema().unenforced_primary_key().is_empty() {
            return Ok(Some(()));
        }
        check_rows(rows, &latest).await?;
        let (mut schema, mut preserves_nullability) = (latest.schema().clone(), true);
        for (position, id) in (1u32..).zip(ids(rows, latest.schema())) {
            if let Some(field) = schema.field_by_id_mut(id) {
                preserves_nullability &= !std::mem::take(&mut field.nullable);
                field.unenforced_primary_key_position = Some(position);
                field.metadata.insert(IS_KEY.into(), true.to_string());
                field.metadata.insert(POSITION.into(), position.to_string());
            }
        }
        let operation = Operation::Project {
            schema,
            preserves_nullability,
        };
        let transaction = Transaction::new(latest.version_id(), operation, None);
        Ok(table.commit_onto(latest, transaction).await?.map(drop))
    };
    until_known(|| until_won(attempt)).await
}

/// The indexes that a sink must keep besides the `declared` ones, so that each column of its key
/// has one. Those that the table has keep their names.
pub async fn key_indexes(
    context: &Context,
    rows: Arc<ArrowSchema>,
    declared: &[IndexConfig],
) -> Result<Vec<IndexConfig>> {
    let table = context.table();
    let work = async {
        let mut others = Vec::new();
        if let Some(dataset) = existing(table).await? {
            for segment in table::segments(&dataset).await? {
                let column = segment.fields.first();
                let column = column.and_then(|id| Column::by_id(dataset.schema(), *id));
                others.push(IndexConfig::new(
                    &segment.name,
                    column.map(|column| column.path).unwrap_or_default(),
                    Kind::of(&segment).map_or("unknown", |kind| kind.name),
                ));
            }
        }
        let mut wanted: Vec<IndexConfig> = Vec::new();
        for column in of_rows(&rows).into_iter().map(Field::name) {
            if declared.iter().any(|index| finds(index, column)) {
                continue;
            }
            let present = others.iter().find(|index| finds(index, column)).cloned();
            let mut name = format!("{column}_key");
            while (declared.iter().chain(&others).chain(&wanted)).any(|index| index.name == name) {
                name.push('_');
            }
            let path = format_field_path_minimal(&[column]);
            wanted.push(present.unwrap_or_else(|| IndexConfig::new(name, path, KINDS[0])));
        }
        Ok(wanted)
    };
    table.reporting(work).await
}

fn finds(index: &IndexConfig, column: &str) -> bool {
    Kind::named(&index.kind).is_ok_and(|kind| KINDS.contains(&kind.name))
        && parse_field_path(&index.column).is_ok_and(|names| names == [column])
}
