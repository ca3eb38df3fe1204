//! The families of index, and the registry of their kinds.
//!
//! Nothing outside this folder names a kind.

mod btree;
pub(crate) mod compatibility;
pub(crate) mod filters;
mod fts;
pub(crate) mod json_keys;
mod list_functions;
mod scalar;
pub(crate) mod vector;

use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;

pub(crate) use self::btree::probe;
use crate::base::error::{Error, Result};
use crate::base::options::suggestion;
use crate::family::Family;
use crate::job::Context;
use crate::table::Target;
use crate::table::column::Column;

/// Not a `static`, which would have the unit tests' binary compile every family.
const FAMILIES: [&dyn Family; 4] = [
    &btree::BTree,
    &fts::FullText,
    &vector::Vector,
    &scalar::Scalar,
];

/// A family with one of its kinds.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub name: &'static str,
    pub family: &'static dyn Family,
}

impl Kind {
    pub fn named(name: &str) -> Result<Self> {
        let wanted = name.trim().to_lowercase();
        let kinds = || {
            FAMILIES.iter().flat_map(|&family| {
                let names = family.kinds().into_iter();
                names.map(move |name| Self { name, family })
            })
        };
        kinds()
            .find(|kind| kind.name == kind.family.canonical(&wanted))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "unknown index type '{name}'{}",
                    suggestion(name, "types", kinds().map(|kind| kind.name))
                ))
            })
    }

    /// The kind of a committed segment, whoever built it.
    pub fn of(segment: &IndexMetadata) -> Option<Self> {
        FAMILIES.iter().find_map(|&family| {
            let name = family.kind_of(segment)?;
            Some(Self { name, family })
        })
    }
}

/// The kind and the column of a committed segment.
pub(crate) fn target_of(
    context: &Context,
    dataset: &Arc<Dataset>,
    segment: &IndexMetadata,
) -> Result<(Kind, Target)> {
    let unsupported = |why| Error::invalid(format!("index '{}' {why}", segment.name));
    let kind = Kind::of(segment)
        .ok_or_else(|| unsupported("is of a type that this release does not know"))?;
    let column = match segment.fields.as_slice() {
        [id] => Column::by_id(dataset.schema(), *id),
        _ => None,
    };
    let column = column.ok_or_else(|| unsupported("does not hold exactly one column"))?;
    let target = context.target(dataset.clone(), column, &segment.name, kind.name);
    Ok((kind, target))
}
