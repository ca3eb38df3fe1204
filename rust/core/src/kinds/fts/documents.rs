//! Finds a column's text, which may lie below lists and structs.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use lance_core::datatypes::{Field, format_field_path};

use super::KIND;
use crate::base::error::{Error, Result};
use crate::table::Target;

pub(in crate::kinds) struct Documents {
    /// The path as Lance's full-text search takes it, which leaves out the items of lists.
    pub path: String,
    /// The path of the nearest field at or above the text that a scan can project.
    pub scanned_path: String,
    /// The struct members that lead from that field to the text.
    members: Vec<String>,
    pub has_lists: bool,
    pub is_json: bool,
}

impl Documents {
    /// Refuses a column that holds no text.
    pub fn of(target: &Target) -> Result<Self> {
        let column = &target.column;
        let wrong = || column.wrong_type(KIND, "strings, lists of strings or JSON");
        let ancestry = (target.dataset.schema().field_ancestry_by_id(column.id))
            .ok_or_else(|| Error::internal("the column is not in the table's schema"))?;
        let mut names: Vec<&str> = Vec::new();
        let mut scanned = None;
        let mut parent: Option<&Field> = None;
        for field in ancestry {
            match parent {
                Some(parent) if is_list(parent) => scanned = scanned.or(Some(names.len())),
                Some(parent) if !parent.logical_type.is_struct() => return Err(wrong()),
                _ => names.push(&field.name),
            }
            parent = Some(field);
        }
        let mut text = parent.ok_or_else(wrong)?;
        let has_lists = scanned.is_some() || is_list(text);
        while is_list(text) {
            text = text.children.first().ok_or_else(wrong)?;
        }
        let is_json = !has_lists && lance_arrow::json::is_json_field(&text.into());
        if !is_json && !matches!(text.data_type(), DataType::Utf8 | DataType::LargeUtf8) {
            return Err(wrong());
        }
        let (above, below) = names.split_at(scanned.unwrap_or(names.len()));
        Ok(Self {
            path: format_field_path(&names),
            scanned_path: format_field_path(above),
            members: below.iter().map(|name| name.to_string()).collect(),
            has_lists,
            is_json,
        })
    }

    /// The strings in one row of the scanned field.
    pub fn strings<'a>(&self, scanned: &'a dyn Array, row: usize) -> Vec<&'a str> {
        let mut strings = Vec::new();
        collect(scanned, row, &self.members, &mut strings);
        strings
    }
}

fn is_list(field: &Field) -> bool {
    matches!(
        field.data_type(),
        DataType::List(_) | DataType::LargeList(_)
    )
}

fn collect<'a>(array: &'a dyn Array, row: usize, members: &[String], strings: &mut Vec<&'a str>) {
    if array.is_null(row) {
        return;
    }
    let (items, range) = match array.data_type() {
        DataType::Utf8 => return strings.push(array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => return strings.push(array.as_string::<i64>().value(row)),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let offsets = list.value_offsets();
            let range = offsets[row] as usize..offsets[row + 1] as usize;
            (list.values(), range)
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            let offsets = list.value_offsets();
            let range = offsets[row] as usize..offsets[row + 1] as usize;
            (list.values(), range)
        }
        _ => {
            if let Some((name, below)) = members.split_first()
                && let Some(member) = array.as_struct_opt().and_then(|s| s.column_by_name(name))
            {
                collect(member, row, below, strings);
            }
            return;
        }
    };
    for item in range {
        collect(items, item, members, strings);
    }
}
