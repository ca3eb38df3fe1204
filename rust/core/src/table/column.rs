//! Finds the field that a user means by a column path.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, ident};
use lance_core::datatypes::{Field, Schema, format_field_path, parse_field_path};

use crate::base::error::{Error, Result};
use crate::base::options::suggestion;

/// The indexed field, as one table version has it.
#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub id: i32,
    /// The names from the top-level field down to this one.
    pub names: Vec<String>,
    /// The path as Lance's schema look-ups take it, with backticks only where they are needed.
    pub path: String,
    pub data_type: DataType,
    /// The ids of this field and all above and below it: a data file may store it under any.
    pub stored_under: Vec<i32>,
    /// Whether a list or a map lies above the field, so that a row has many of its values.
    pub repeated: bool,
}

impl Column {
    /// Each name matches exactly, or else the one field that differs only in letter case.
    pub fn find(schema: &Schema, path: &str) -> Result<Self> {
        let names = parse_field_path(path).map_err(|_| {
            Error::invalid(format!(
                "'{path}' is not a column path; write it as position.lat or `a.name with a dot`"
            ))
        })?;
        if names.first().is_some_and(|name| name.contains('`')) {
            return Err(Error::invalid(format!(
                "Lance reads column {path} as all nulls, since its name has a backtick; rename it"
            )));
        }
        let mut found: Option<&Field> = None;
        for name in &names {
            let fields = found.map_or(schema.fields.as_slice(), members);
            found = Some(pick(fields, name)?.ok_or_else(|| unknown(schema, path))?);
        }
        found
            .and_then(|field| Self::by_id(schema, field.id))
            .ok_or_else(|| unknown(schema, path))
    }

    pub fn by_id(schema: &Schema, id: i32) -> Option<Self> {
        let ancestry = schema.field_ancestry_by_id(id)?;
        let (field, above) = ancestry.split_last()?;
        let names: Vec<&str> = ancestry.iter().map(|field| field.name.as_str()).collect();
        let mut stored_under: Vec<i32> = above.iter().map(|field| field.id).collect();
        let mut below = vec![*field];
        while let Some(field) = below.pop() {
            stored_under.push(field.id);
            below.extend(&field.children);
        }
        Some(Self {
            id,
            path: format_field_path(&names),
            names: names.iter().map(|name| name.to_string()).collect(),
            data_type: field.data_type(),
            stored_under,
            repeated: above.iter().any(|field| !field.logical_type.is_struct()),
        })
    }

    /// The column among rows that were read with it.
    pub fn values_in<'a>(&self, rows: &'a RecordBatch) -> Result<(&'a FieldRef, &'a ArrayRef)> {
        let find = |fields: &'a Fields, arrays: &'a [ArrayRef], name: &str| {
            fields.find(name).map(|(at, field)| (field, &arrays[at]))
        };
        let mut found = find(rows.schema_ref().fields(), rows.columns(), &self.names[0]);
        for name in &self.names[1..] {
            let above = found.and_then(|(_, above)| above.as_struct_opt());
            found = above.and_then(|above| find(above.fields(), above.columns(), name));
        }
        found.ok_or_else(|| Error::internal(format!("Lance did not read column {}", self.path)))
    }

    /// The column in a filter, with no SQL text to parse.
    pub fn expr(&self) -> Expr {
        let below = self.names[1..].iter();
        below.fold(ident(&self.names[0]), |above, name| {
            above.field(name.as_str())
        })
    }

    /// The error for a column whose type `kind` does not take. `wanted` says what it takes.
    pub fn wrong_type(&self, kind: &str, wanted: &str) -> Error {
        let within = if self.repeated { " within a list" } else { "" };
        Error::invalid(format!(
            "column {} has type {}{within}, but a {kind} index needs {wanted}",
            self.path, self.data_type
        ))
    }
}

/// The fields that a path can name below `field`. It may leave out a list's item.
fn members(field: &Field) -> &[Field] {
    match field.children.as_slice() {
        [item] if !field.logical_type.is_struct() && !item.children.is_empty() => members(item),
        children => children,
    }
}

fn pick<'a>(fields: &'a [Field], name: &str) -> Result<Option<&'a Field>> {
    if let Some(exact) = fields.iter().find(|field| field.name == name) {
        return Ok(Some(exact));
    }
    let lower = name.to_lowercase();
    let mut alike = fields.iter().filter(|f| f.name.to_lowercase() == lower);
    match (alike.next(), alike.next()) {
        (Some(one), Some(other)) => Err(Error::invalid(format!(
            "column name '{name}' is ambiguous: write '{}' or '{}'",
            one.name, other.name
        ))),
        (only, _) => Ok(only),
    }
}

fn unknown(schema: &Schema, path: &str) -> Error {
    let columns = schema
        .fields_pre_order()
        .filter_map(|field| Column::by_id(schema, field.id))
        .filter(|column| !column.repeated)
        .map(|column| column.path);
    Error::invalid(format!(
        "no column '{path}'{}",
        suggestion(path, "columns", columns)
    ))
}
