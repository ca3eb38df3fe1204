//! Finds a column's text, which may lie below lists and structs.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use lance_core::datatypes::{Field, format_field_path};

use super::KIND;
use crate::base::error::{Error, Result};
use crate::table::Target;
use crate::table::column::Column;

pub(in crate::kinds) struct Documents {
    /// The path as Lance's full-text search takes it, which leaves out the items of lists.
    pub path: String,
    /// The path of the nearest field at or above the text that a scan can project.
    pub scanned_path: String,
    /// That field.
    pub scanned: Column,
    /// The struct members that lead from that field to the text.
    members: Vec<String>,
    pub has_lists: bool,
    /// How many lists lie above the text.
    pub list_depth: usize,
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
        let mut list_depth = 0;
        for &field in &ancestry {
            list_depth += usize::from(parent.is_some_and(is_list));
            match parent {
                Some(parent) if is_list(parent) => scanned = scanned.or(Some(names.len())),
                Some(parent) if !parent.logical_type.is_struct() => return Err(wrong()),
                _ => names.push(&field.name),
            }
            parent = Some(field);
        }
        let mut text = parent.ok_or_else(wrong)?;
        while is_list(text) {
            text = text.children.first().ok_or_else(wrong)?;
            list_depth += 1;
        }
        let has_lists = list_depth > 0;
        let is_json = !has_lists && lance_arrow::json::is_json_field(&text.into());
        if !is_json && !matches!(text.data_type(), DataType::Utf8 | DataType::LargeUtf8) {
            return Err(wrong());
        }
        let (above, below) = names.split_at(scanned.unwrap_or(names.len()));
        Ok(Self {
            path: format_field_path(&names),
            scanned_path: format_field_path(above),
            scanned: Column::by_id(target.dataset.schema(), ancestry[above.len() - 1].id)
                .ok_or_else(wrong)?,
            members: below.iter().map(|name| name.to_string()).collect(),
            has_lists,
            list_depth,
            is_json,
        })
    }

    /// The strings in one row of the scanned field.
    pub fn strings<'a>(&self, scanned: &'a dyn Array, row: usize) -> Vec<&'a str> {
        let mut strings = Vec::new();
        let mut visit = |text: Option<&'a str>, _: &[u32]| strings.extend(text);
        self.walk((scanned, row), &self.members, &mut Vec::new(), &mut visit);
        strings
    }

    /// Visits the documents of one row as Lance makes them: its strings joined by spaces, or each
    /// element of the innermost list, null ones too, with its place in every list.
    pub fn each(
        &self,
        scanned: &dyn Array,
        row: usize,
        by_element: bool,
        visit: &mut dyn FnMut(&str, &[u32]),
    ) {
        if by_element {
            let mut visit =
                |text: Option<&str>, place: &[u32]| visit(text.unwrap_or_default(), place);
            return self.walk((scanned, row), &self.members, &mut Vec::new(), &mut visit);
        }
        let strings = self.strings(scanned, row);
        let first = strings.iter().position(|text| !text.is_empty());
        match &strings[first.unwrap_or(strings.len())..] {
            [only] => visit(only, &[]),
            several => visit(&several.join(" "), &[]),
        }
    }

    fn walk<'a>(
        &self,
        (array, row): (&'a dyn Array, usize),
        members: &[String],
        place: &mut Vec<u32>,
        visit: &mut dyn FnMut(Option<&'a str>, &[u32]),
    ) {
        if array.is_null(row) {
            if place.len() == self.list_depth {
                visit(None, place);
            }
            return;
        }
        let (items, range) = match array.data_type() {
            DataType::Utf8 => return visit(Some(array.as_string::<i32>().value(row)), place),
            DataType::LargeUtf8 => return visit(Some(array.as_string::<i64>().value(row)), place),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let offsets = list.value_offsets();
                (
                    list.values(),
                    offsets[row] as usize..offsets[row + 1] as usize,
                )
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                let offsets = list.value_offsets();
                (
                    list.values(),
                    offsets[row] as usize..offsets[row + 1] as usize,
                )
            }
            _ => {
                if let Some((name, below)) = members.split_first()
                    && let Some(member) = array.as_struct_opt().and_then(|s| s.column_by_name(name))
                {
                    self.walk((member.as_ref(), row), below, place, visit);
                }
                return;
            }
        };
        for (nth, item) in (0..).zip(range) {
            place.push(nth);
            self.walk((items.as_ref(), item), members, place, visit);
            place.pop();
        }
    }
}

fn is_list(field: &Field) -> bool {
    matches!(
        field.data_type(),
        DataType::List(_) | DataType::LargeList(_)
    )
}
