//! The table of scalar kinds: all that differs between them.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field};
use lance_index::registry::IndexPluginRegistry;
use lance_index::scalar::registry::{BasicTrainer, TrainingRequest};
use serde_json::{Map, Value};

use super::json;
use super::probes::Probes;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::kinds::fts::tokenizer::{self, put};
use crate::table::Target;

/// Lance's parameters for a kind.
pub(super) type Params = Map<String, Value>;

type TakeOptions = fn(&mut Options) -> Result<Params>;

#[derive(Clone, Copy)]
pub(super) enum Merge {
    ByLance,
    /// A segment is a set of numbered, self-contained files.
    ByCopying {
        file_name: fn(usize) -> String,
    },
    Never,
}

pub(super) struct ScalarKind {
    pub name: &'static str,
    /// Its name in Lance's registry of plugins.
    plugin: &'static str,
    pub takes: fn(&Field) -> bool,
    /// What `takes` accepts, in words.
    pub wanted: &'static str,
    /// `None` for a kind without options.
    pub take_options: Option<TakeOptions>,
    pub merge: Merge,
    pub probes: Probes,
}

pub(super) const ALL: &[ScalarKind] = &[
    ScalarKind {
        name: "bitmap",
        plugin: "bitmap",
        takes: |field| is_plain(field.data_type()),
        wanted: "numbers, strings, times or other plain values",
        take_options: None,
        merge: Merge::ByLance,
        probes: Probes::Comparisons,
    },
    ScalarKind {
        name: "label_list",
        plugin: "labellist",
        takes: |field| match field.data_type() {
            DataType::List(item) | DataType::LargeList(item) => is_plain(item.data_type()),
            _ => false,
        },
        wanted: "lists of plain values",
        take_options: None,
        merge: Merge::ByLance,
        probes: Probes::Labels,
    },
    ScalarKind {
        name: "ngram",
        plugin: "ngram",
        takes: is_string,
        wanted: "strings",
        take_options: None,
        merge: Merge::ByLance,
        probes: Probes::Substrings,
    },
    ScalarKind {
        name: "zonemap",
        plugin: "zonemap",
        takes: |field| *field.data_type() != DataType::Null,
        wanted: "values",
        take_options: Some(zonemap_options),
        merge: Merge::ByLance,
        probes: Probes::Comparisons,
    },
    ScalarKind {
        name: "bloomfilter",
        plugin: "bloomfilter",
        takes: |field| is_plain(field.data_type()),
        wanted: "integers, floats, strings, bytes, dates or times",
        take_options: Some(bloomfilter_options),
        merge: Merge::ByLance,
        probes: Probes::Comparisons,
    },
    ScalarKind {
        name: "fm",
        plugin: "fm",
        takes: |field| {
            is_string(field)
                || matches!(field.data_type(), DataType::Binary | DataType::LargeBinary)
        },
        wanted: "strings or bytes",
        take_options: None,
        // Lance's merge would index the text all over again.
        merge: Merge::ByCopying {
            file_name: |number| format!("part_{number}_fm.lance"),
        },
        probes: Probes::Substrings,
    },
    ScalarKind {
        name: "minhash",
        plugin: "minhashlsh",
        takes: is_string,
        wanted: "strings",
        take_options: Some(minhash_options),
        merge: Merge::ByLance,
        probes: Probes::Signatures,
    },
    ScalarKind {
        name: json::KIND,
        plugin: "json",
        takes: |field| *field.data_type() == DataType::LargeBinary,
        wanted: "JSON",
        take_options: Some(json::take_options),
        merge: Merge::Never,
        probes: Probes::JsonComparisons,
    },
    #[cfg(feature = "geo")]
    ScalarKind {
        name: "rtree",
        plugin: "rtree",
        takes: |field| {
            let extension = field.extension_type_name();
            extension.is_some_and(|name| name.starts_with("geoarrow."))
        },
        wanted: "GeoArrow geometries",
        take_options: Some(|options| {
            let mut params = Params::new();
            let size = options.number("page_size", 2..=1u32 << 24)?;
            put(&mut params, "page_size", size);
            Ok(params)
        }),
        merge: Merge::ByLance,
        probes: Probes::Intersections,
    },
];

static PLUGINS: LazyLock<Arc<IndexPluginRegistry>> =
    LazyLock::new(IndexPluginRegistry::with_default_plugins);

impl ScalarKind {
    /// The kind with this name or Lance's, with or without underscores.
    pub fn known_as(name: &str) -> Option<&'static Self> {
        let bare = name.replace('_', "");
        ALL.iter()
            .find(|kind| kind.name == name || kind.plugin == bare)
    }

    pub fn of(target: &Target) -> Result<&'static Self> {
        Self::known_as(target.kind)
            .ok_or_else(|| Error::internal(format!("{} is not a scalar kind", target.kind)))
    }

    pub fn trainer(&self) -> Result<&'static dyn BasicTrainer> {
        let plugin = PLUGINS.get_plugin_by_name(self.plugin)?;
        (plugin.basic_trainer())
            .ok_or_else(|| Error::internal(format!("Lance cannot train a {} index", self.name)))
    }

    /// Has Lance check the parameters against the column.
    pub fn request(&self, target: &Target, params: &Value) -> Result<Box<dyn TrainingRequest>> {
        (self.trainer()?)
            .new_training_request(&params.to_string(), &field(target)?)
            .map_err(|error| {
                Error::invalid(format!(
                    "a {} index cannot be built on column {}: {}",
                    self.name,
                    target.column.path,
                    Error::from(error)
                ))
            })
    }
}

/// The column with its metadata, which tells JSON and geometries from plain bytes and structs.
pub(super) fn field(target: &Target) -> Result<Field> {
    let field = target.dataset.schema().field_by_id(target.column.id);
    (field.map(Field::from))
        .ok_or_else(|| Error::internal("the column is not in the table's schema"))
}

fn is_plain(data_type: &DataType) -> bool {
    !data_type.is_nested() && *data_type != DataType::Null
}

fn is_string(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Utf8 | DataType::LargeUtf8)
}

fn zonemap_options(options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    let rows = options.number("rows_per_zone", 1..=u32::MAX)?;
    put(&mut params, "rows_per_zone", rows);
    put(&mut params, "use_seeds", options.flag("use_seeds")?);
    Ok(params)
}

fn bloomfilter_options(options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    let items = options.number("number_of_items", 1..=u32::MAX)?;
    put(&mut params, "number_of_items", items);
    let probability = options.parsed("probability", "above 0 and below 1", |text| {
        text.parse::<f64>().ok().filter(|&p| p > 0.0 && p < 1.0)
    })?;
    put(&mut params, "probability", probability);
    Ok(params)
}

fn minhash_options(options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    for (name, most) in [
        ("num_hashes", 4096u32),
        ("num_bands", 256),
        ("shingle_size", 1024),
    ] {
        put(&mut params, name, options.number(name, 1..=most)?);
    }
    // Lance nests the tokenizer's options. They are taken that way, and one by one.
    let nested = options.parsed("tokenizer", "a JSON object", |text| {
        serde_json::from_str::<Params>(text).ok()
    })?;
    let mut tokenizer = nested.unwrap_or_default();
    tokenizer.extend(tokenizer::take(options)?);
    params.insert("tokenizer".into(), tokenizer.into());
    Ok(params)
}
