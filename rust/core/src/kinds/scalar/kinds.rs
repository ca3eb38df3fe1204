//! The table of scalar kinds: all that differs between them.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field};
use lance_index::registry::IndexPluginRegistry;
use lance_index::scalar::registry::{BasicTrainer, ScalarIndexPlugin, TrainingRequest};
use serde_json::{Map, Value};

use super::files::Files;
use super::probes::Probes;
use super::zones::{NUMBER_OF_ITEMS, PROBABILITY, ROWS_PER_ZONE};
use super::{json, zones};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::options::Options;
use crate::format::row_sets::Layout;
use crate::format::zones::{BLOOMFILTER_FILE, ZONEMAP_FILE};
use crate::kinds::fts::tokenizer::{self, as_options, put};
use crate::table::Target;

/// Lance's parameters for a kind.
pub(super) type Params = Map<String, Value>;

type TakeOptions = fn(&mut Options) -> Result<Params>;

pub(super) struct ScalarKind {
    pub name: &'static str,
    /// Its name in Lance's registry of plugins.
    plugin: &'static str,
    pub takes: fn(&Field) -> bool,
    /// What `takes` accepts, in words.
    pub wanted: &'static str,
    /// `None` for a kind without options.
    pub take_options: Option<TakeOptions>,
    pub files: Files,
    pub probes: Probes,
}

pub(super) const ALL: &[ScalarKind] = &[
    ScalarKind {
        name: "bitmap",
        plugin: "bitmap",
        takes: |field| is_plain(field.data_type()),
        wanted: "numbers, strings, times or other plain values",
        take_options: None,
        files: Files::RowSets(Layout::Bitmap),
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
        files: Files::RowSets(Layout::LabelList),
        probes: Probes::Labels,
    },
    ScalarKind {
        name: "ngram",
        plugin: "ngram",
        takes: |field| is_string(field.data_type()),
        wanted: "strings",
        take_options: None,
        files: Files::RowSets(Layout::Ngram),
        probes: Probes::Substrings,
    },
    ScalarKind {
        name: "zonemap",
        plugin: "zonemap",
        // Lance answers `IS NULL` on a struct's member from the struct's zones, and finds no
        // prefix in those of a dictionary.
        takes: |field| match field.data_type() {
            DataType::Null | DataType::Struct(_) => false,
            DataType::Dictionary(_, values) => !is_string(values),
            _ => true,
        },
        wanted: "other values: name a member of a struct, and give a dictionary of strings a bitmap",
        take_options: Some(zonemap_options),
        files: Files::Zones(ZONEMAP_FILE),
        probes: Probes::Comparisons,
    },
    ScalarKind {
        name: "bloomfilter",
        plugin: "bloomfilter",
        takes: |field| is_plain(field.data_type()),
        wanted: "integers, floats, strings, bytes, dates or times",
        take_options: Some(bloomfilter_options),
        files: Files::Zones(BLOOMFILTER_FILE),
        probes: Probes::Comparisons,
    },
    ScalarKind {
        name: "fm",
        plugin: "fm",
        takes: |field| {
            is_string(field.data_type())
                || matches!(field.data_type(), DataType::Binary | DataType::LargeBinary)
        },
        wanted: "strings or bytes",
        take_options: None,
        files: Files::Fm,
        probes: Probes::Substrings,
    },
    ScalarKind {
        name: "minhash",
        plugin: "minhashlsh",
        takes: |field| is_string(field.data_type()),
        wanted: "strings",
        take_options: Some(minhash_options),
        files: Files::MinHash,
        probes: Probes::Signatures,
    },
    ScalarKind {
        name: json::KIND,
        plugin: "json",
        takes: |field| *field.data_type() == DataType::LargeBinary,
        wanted: "JSON",
        take_options: Some(json::take_options),
        files: Files::Json,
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
            let size = options.number(super::rtree::PAGE_SIZE, 2..=1u32 << 24)?;
            put(&mut params, super::rtree::PAGE_SIZE, size);
            Ok(params)
        }),
        files: Files::Rtree,
        probes: Probes::Intersections,
    },
];

/// Lance's own B-tree, which a `json` index may wrap.
pub(super) const WRAPPED_BTREE: ScalarKind = ScalarKind {
    name: "btree",
    plugin: "btree",
    takes: |field| is_plain(field.data_type()),
    wanted: "plain values",
    take_options: Some(|options| {
        let mut params = Params::new();
        put(
            &mut params,
            "zone_size",
            options.number("zone_size", 1..=1u32 << 24)?,
        );
        Ok(params)
    }),
    files: Files::Btree,
    probes: Probes::Comparisons,
};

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

    /// Takes and checks the kind's options.
    pub fn take(&self, options: &mut Options) -> Result<Params> {
        self.take_options
            .map_or(Ok(Params::new()), |take| take(options))
    }

    pub fn plugin(&self) -> Result<&'static dyn ScalarIndexPlugin> {
        Ok(PLUGINS.get_plugin_by_name(self.plugin)?)
    }

    pub fn trainer(&self) -> Result<&'static dyn BasicTrainer> {
        let plugin = self.plugin()?;
        (plugin.basic_trainer())
            .ok_or_else(|| Error::internal(format!("Lance cannot train a {} index", self.name)))
    }

    /// Has Lance check the parameters against the values.
    pub fn request(
        &self,
        target: &Target,
        field: &Field,
        params: &Value,
    ) -> Result<Box<dyn TrainingRequest>> {
        (self.trainer()?)
            .new_training_request(&params.to_string(), field)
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

fn is_string(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8)
}

fn zonemap_options(options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    let rows = options.number(ROWS_PER_ZONE, 1..=u32::MAX)?;
    put(&mut params, ROWS_PER_ZONE, rows);
    put(&mut params, "use_seeds", options.flag("use_seeds")?);
    Ok(params)
}

fn bloomfilter_options(options: &mut Options) -> Result<Params> {
    /// Below this, a filter of 256-bit blocks grows far faster than its false positives fall.
    const LEAST_PROBABILITY: f64 = 1e-9;
    let mut params = Params::new();
    let items = options.number(NUMBER_OF_ITEMS, 1..=1u32 << 24)?;
    put(&mut params, NUMBER_OF_ITEMS, items);
    let expected = format!("at least {LEAST_PROBABILITY:e} and below 1");
    let probability = options.parsed(PROBABILITY, expected, |text| {
        text.parse::<f64>()
            .ok()
            .filter(|p| (LEAST_PROBABILITY..1.0).contains(p))
    })?;
    put(&mut params, PROBABILITY, probability);
    limits::BLOOM_FILTER_BYTES.check(
        zones::filter_bytes(&params.clone().into())?,
        format_args!("with this {NUMBER_OF_ITEMS} and {PROBABILITY}, each bloom filter"),
    )?;
    Ok(params)
}

/// Takes an option whose value is a JSON object of options, which `take` checks like any others.
pub(super) fn take_nested(
    options: &mut Options,
    name: &'static str,
    take: impl FnOnce(&mut Options) -> Result<Params>,
) -> Result<Option<Params>> {
    let parse = |text: &str| serde_json::from_str::<Params>(text).ok();
    let Some(given) = options.parsed(name, "a JSON object", parse)? else {
        return Ok(None);
    };
    let mut nested = Options::new(as_options(&given.into()))?;
    let params = take(&mut nested).map_err(|error| error.at(format!("in option {name}")))?;
    nested.finish(format!("option {name}"))?;
    Ok(Some(params))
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
    let nested = take_nested(options, "tokenizer", |nested| {
        let mut given = tokenizer::take(nested)?;
        tokenizer::take_layout(nested, &mut given)?;
        Ok(given)
    })?;
    let mut tokenizer = nested.unwrap_or_default();
    tokenizer.extend(tokenizer::take(options)?);
    tokenizer::check_ngram_lengths(&tokenizer)?;
    params.insert("tokenizer".into(), tokenizer.into());
    Ok(params)
}
