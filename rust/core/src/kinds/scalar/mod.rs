//! The scalar kinds other than the B-tree. A partition indexes a range of rows, or of keys.

mod check;
mod files;
mod fm;
mod input;
pub(super) mod json;
mod kinds;
mod minhash;
mod near_duplicates;
mod probes;
mod row_sets;
#[cfg(feature = "geo")]
mod rtree;
mod sort;
mod zones;

use std::collections::BTreeMap;

use futures::stream::BoxStream;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::scalar::open_scalar_index;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pbold::ZoneMapIndexDetails;
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::minhash_lsh::MinHashLshIndexParams;
use lance_indexer_macros::boxed_async;
use lance_table::format::IndexMetadata;
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::Value;
use uuid::Uuid;

use self::files::{Files, IndexFiles};
use self::kinds::ScalarKind;
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::accounting::Held;
use crate::family::coverage::{CheckScope, QueryCounts, remapped};
use crate::family::search::Searcher;
use crate::family::{
    self, Family, Findings, Merged, Parallelism, Rows, Task, Training, not_sorted,
};
use crate::format::output::Output;
use crate::format::row_sets::Layout;
use crate::format::zones::{self as zone_file, ZONEMAP_FILE};
use crate::kinds::fts::tokenizer::as_options;
use crate::shuffle::exchange::Block;
use crate::table::{RowRange, Target, fragments};

pub(super) struct Scalar;

#[boxed_async]
impl Family for Scalar {
    fn kinds(&self) -> Vec<&'static str> {
        kinds::ALL.iter().map(|kind| kind.name).collect()
    }

    fn canonical<'a>(&self, name: &'a str) -> &'a str {
        ScalarKind::known_as(name).map_or(name, |kind| kind.name)
    }

    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str> {
        let details = segment.index_details.as_ref()?;
        let plugin = lance_index::registry::plugin_name_from_details_url(&details.type_url);
        ScalarKind::known_as(&plugin).map(|kind| kind.name)
    }

    /// The settings are Lance's own parameters, in the JSON that the kind's trainer reads.
    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque> {
        let params = take_params(target, options)?;
        if target.kind == json::KIND {
            json::check_path(&params)?;
        }
        Opaque::new(&params)
    }

    async fn adopt(&self, target: &Target, segment: &IndexMetadata) -> Result<Opaque> {
        let options = self.typed_options(target, segment).await?;
        Opaque::new(&take_params(target, &mut Options::new(options)?)?)
    }

    async fn train(
        &self,
        target: &Target,
        settings: Opaque,
        ids: &[u32],
        _: usize,
    ) -> Result<Training> {
        Ok(Training::Done(match target.kind {
            json::KIND => Opaque::new(&json::with_type(target, settings.read()?, ids).await?)?,
            _ => settings,
        }))
    }

    async fn options_of(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let kind = ScalarKind::of(target)?;
        if kind.take_options.is_none() {
            return Ok(BTreeMap::new());
        }
        let (dataset, path) = (&target.dataset, &target.column.path);
        let index = open_scalar_index(dataset, path, segment, &NoOpMetricsCollector).await?;
        let params = index.derive_index_params()?.params;
        let mut options = as_options(&serde_json::from_str(params.as_deref().unwrap_or("{}"))?);
        if kind.name == json::KIND {
            // Lance does not know the type of the values under zones.
            if let Files::Zones(file) = self.files_of(target, segment)? {
                let store = LanceIndexStore::from_dataset_for_existing(dataset, segment).await?;
                let recorded = zone_file::value_type(store.open_index_file(file).await?.as_ref());
                options.extend(recorded.map(|name| (json::TYPE.to_string(), name)));
            }
            json::forget_assumed_type(segment, &mut options);
        }
        Ok(options)
    }

    fn recorded_options(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let Some(details) = &segment.index_details else {
            return Ok(BTreeMap::new());
        };
        Ok(match ScalarKind::of(target)?.files {
            Files::Json => json::recorded_options(details)?,
            Files::MinHash => as_options(&serde_json::json!(
                MinHashLshIndexParams::from_details_any(details)?
            )),
            Files::Zones(ZONEMAP_FILE) => {
                let details = ZoneMapIndexDetails::decode(details.value.as_slice())?;
                as_options(
                    &serde_json::json!({"rows_per_zone": details.rows_per_zone, "use_seeds": details.use_seeds}),
                )
            }
            _ => BTreeMap::new(),
        })
    }

    fn merges(&self, target: &Target) -> bool {
        target.kind != json::KIND
    }

    fn most_segment_rows(&self, target: &Target) -> u64 {
        match ScalarKind::of(target).map(|kind| kind.files) {
            // A `json` index may wrap a bitmap.
            Ok(Files::RowSets(_) | Files::Json) => row_sets::bounds::most_segment_rows(target),
            _ => u64::MAX,
        }
    }

    async fn lay_out(
        &self,
        target: &Target,
        _: &Opaque,
        ids: &[u32],
        parallelism: Parallelism,
    ) -> Result<family::Layout> {
        match by_keys(target)? {
            Some(layout) => row_sets::bounds::lay_out(target, layout, ids, parallelism).await,
            None => family::Layout::by_fragments(target, ids, parallelism),
        }
    }

    fn layout_reads(&self, target: &Target, ids: &[u32], parallelism: Parallelism) -> Result<u64> {
        let rows = fragments::live_rows(&target.dataset, ids)?;
        let size = |layout| row_sets::bounds::sample_size(target, layout, rows, parallelism);
        Ok(by_keys(target)?.map_or(0, |layout| size(layout).reads))
    }

    async fn split(&self, task: Task<'_>, nth: usize) -> Result<BoxStream<'static, Result<Block>>> {
        let layout = by_keys(task.target)?.ok_or_else(|| not_sorted(task.target))?;
        row_sets::split::blocks(task, layout, nth)
    }

    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output> {
        let files = IndexFiles::new(task.target, task.settings.read()?)?;
        match (rows, by_keys(task.target)?) {
            (Rows::Fragments(rows), _) => files.build(rows, attempt).await,
            (Rows::Runs { runs }, Some(layout)) => {
                let splits = task.layout.splits.len();
                files.build_range(layout, runs, splits, attempt).await
            }
            _ => Err(not_sorted(task.target)),
        }
    }

    async fn merge(&self, task: Task<'_>, parts: Vec<Output>, attempt: Uuid) -> Result<Merged> {
        let files = IndexFiles::new(task.target, task.settings.read()?)?;
        files.merge(task, parts, attempt).await
    }

    async fn create_empty(&self, task: Task<'_>, attempt: Uuid) -> Result<Output> {
        IndexFiles::new(task.target, task.settings.read()?)?
            .build(&RowRange::default(), attempt)
            .await
    }

    async fn held_rows(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringTreemap>> {
        match self.files_of(target, segment)? {
            Files::RowSets(Layout::Bitmap | Layout::LabelList) | Files::MinHash | Files::Btree => {
                remapped(target, self.held(target, segment).await?.rows).await
            }
            _ => Ok(None),
        }
    }

    async fn lacking_fragments(
        &self,
        target: &Target,
        segment: &IndexMetadata,
        covered: RoaringBitmap,
    ) -> Result<Option<RoaringBitmap>> {
        let Some(layout) = by_keys(target)? else {
            return Ok(None);
        };
        let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
        row_sets::held::lacking_fragments(target, layout, &store, covered).await
    }

    async fn damage(&self, target: &Target, segment: &IndexMetadata) -> Result<Option<String>> {
        let may_have_nan = target.kind == json::KIND || target.column.data_type.is_floating();
        if !may_have_nan || self.files_of(target, segment)? != Files::Zones(ZONEMAP_FILE) {
            return Ok(None);
        }
        let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
        let is_unsafe =
            zone_file::has_unbounded_nans(store.open_index_file(ZONEMAP_FILE).await?).await?;
        Ok(is_unsafe
            .then(|| "its zones with NaN have bounds by which filters may skip them".into()))
    }

    fn searcher(&self, target: &Target) -> Option<&'static dyn Searcher> {
        match ScalarKind::of(target).ok()?.files {
            Files::MinHash => Some(&near_duplicates::NearDuplicates),
            _ => None,
        }
    }

    async fn plan_checks(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        workers: usize,
    ) -> Result<Vec<Opaque>> {
        let scopes = CheckScope::plan(target, segments, workers)?;
        scopes.iter().map(Opaque::new).collect()
    }

    async fn check(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        check: &Opaque,
    ) -> Result<Findings> {
        check::run(target, segments, &check.read()?).await
    }

    async fn conclude(
        &self,
        _: &Target,
        _: &[IndexMetadata],
        evidence: Vec<Opaque>,
    ) -> Result<Findings> {
        QueryCounts::conclude(&evidence)
    }
}

impl Scalar {
    /// A segment's options. If a `json` index does not record its type, its rows tell.
    async fn typed_options(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let mut options = self.options_of(target, segment).await?;
        if target.kind == json::KIND && !options.contains_key(json::TYPE) {
            let covered = fragments::covered(&target.dataset, [segment]);
            let found = json::infer_type(target, &options[json::PATH], &covered).await?;
            options.extend(found.map(|name| (json::TYPE.to_string(), name.to_string())));
        }
        Ok(options)
    }

    /// The files of a committed segment, which for a `json` index are those of the wrapped kind.
    fn files_of(&self, target: &Target, segment: &IndexMetadata) -> Result<Files> {
        Ok(self.recorded_files(target, segment)?.kind.files)
    }

    fn recorded_files<'a>(
        &self,
        target: &'a Target,
        segment: &IndexMetadata,
    ) -> Result<IndexFiles<'a>> {
        let settings = match ScalarKind::of(target)?.files {
            Files::Json => serde_json::json!(self.recorded_options(target, segment)?),
            Files::MinHash => {
                let details = segment.index_details.clone().unwrap_or_default();
                serde_json::json!(MinHashLshIndexParams::from_details_any(&details)?)
            }
            _ => serde_json::json!({}),
        };
        IndexFiles::new(target, settings)
    }

    async fn held(&self, target: &Target, segment: &IndexMetadata) -> Result<Held> {
        let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
        self.recorded_files(target, segment)?.held(&store).await
    }
}

/// The file of a kind whose partitions are ranges of keys.
fn by_keys(target: &Target) -> Result<Option<Layout>> {
    Ok(match ScalarKind::of(target)?.files {
        Files::RowSets(layout) => Some(layout),
        _ => None,
    })
}

/// Checks the column, and takes and checks the kind's options.
fn take_params(target: &Target, options: &mut Options) -> Result<Value> {
    let kind = ScalarKind::of(target)?;
    let column = &target.column;
    if column.repeated || !(kind.takes)(&kinds::field(target)?) {
        return Err(column.wrong_type(kind.name, kind.wanted));
    }
    let params = Value::from(kind.take(options)?);
    let request = kind.request(target, &kinds::field(target)?, &params)?;
    if kind.name == json::KIND {
        json::check_row_ids(target, request.criteria())?;
    }
    Ok(params)
}
