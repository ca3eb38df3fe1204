//! A Lance table in a temporary folder or in memory, written and read by stock Lance.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchIterator};
use arrow::datatypes::UInt64Type;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use futures::executor::block_on;
use lance::Dataset;
use lance::dataset::index::LanceIndexStoreExt;
use lance::dataset::{WriteMode, WriteParams};
use lance::index::DatasetIndexExt;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use lance_indexer::{DistributedIndexBuilder, Error, ErrorKind, Result};
use lance_table::format::IndexMetadata;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tempfile::TempDir;
use uuid::Uuid;

use crate::events;

/// Where a table lives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Store {
    Disk,
    /// An object store, which Lance treats as it does S3.
    Memory,
}

impl Store {
    pub const BOTH: [Self; 2] = [Self::Disk, Self::Memory];
}

pub struct Table {
    /// There is none in memory.
    folder: Option<TempDir>,
    pub uri: String,
    params: WriteParams,
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    let nullable = columns.map(|(name, values)| (name, values, true));
    RecordBatch::try_from_iter_with_nullable(nullable).unwrap()
}

impl Table {
    pub async fn new(rows: RecordBatch, fragment_rows: usize) -> Self {
        Self::with_row_ids(rows, fragment_rows, false).await
    }

    pub async fn with_row_ids(rows: RecordBatch, fragment_rows: usize, stable: bool) -> Self {
        let params = WriteParams {
            max_rows_per_file: fragment_rows,
            enable_stable_row_ids: stable,
            ..WriteParams::default()
        };
        Self::with_params(rows, params).await
    }

    pub async fn with_params(rows: RecordBatch, params: WriteParams) -> Self {
        Self::on(Store::Disk, rows, params).await
    }

    /// As [`events::table`], on either store.
    pub async fn of_events(store: Store, stable_row_ids: bool) -> Self {
        let params = WriteParams {
            max_rows_per_file: events::FRAGMENT_ROWS as usize,
            enable_stable_row_ids: stable_row_ids,
            ..WriteParams::default()
        };
        Self::on(store, events::rows(0..events::ROWS, 0), params).await
    }

    pub async fn on(store: Store, rows: RecordBatch, params: WriteParams) -> Self {
        let folder = (store == Store::Disk).then(|| TempDir::new().unwrap());
        let uri = match &folder {
            Some(folder) => folder.path().join("t.lance").to_str().unwrap().to_string(),
            None => format!("shared-memory://{}/t.lance", Uuid::new_v4()),
        };
        let table = Self {
            folder,
            uri,
            params,
        };
        table.write(rows, WriteMode::Create).await;
        table
    }

    /// A copy of a table in `frozen`.
    pub fn frozen(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let uri = folder.path().join(name).to_str().unwrap().to_string();
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("indexer/frozen")
            .join(name);
        let copied = std::process::Command::new("cp")
            .arg("-R")
            .arg(source)
            .arg(&uri)
            .status();
        assert!(copied.unwrap().success());
        Self {
            folder: Some(folder),
            uri,
            params: WriteParams::default(),
        }
    }

    pub async fn write(&self, rows: RecordBatch, mode: WriteMode) {
        let schema = rows.schema();
        let params = WriteParams {
            mode,
            ..self.params.clone()
        };
        let rows = RecordBatchIterator::new([Ok(rows)], schema);
        let write = Dataset::write(rows, self.uri.as_str(), Some(params));
        Box::pin(write).await.unwrap();
    }

    pub async fn append(&self, rows: RecordBatch) {
        self.write(rows, WriteMode::Append).await;
    }

    pub async fn delete(&self, filter: &str) {
        Box::pin(self.open().await.delete(filter)).await.unwrap();
    }

    /// The latest version, with empty caches.
    pub async fn open(&self) -> Dataset {
        Box::pin(Dataset::open(&self.uri)).await.unwrap()
    }

    pub fn builder(&self) -> DistributedIndexBuilder {
        DistributedIndexBuilder::new(&self.uri).workers(2)
    }

    pub async fn segments(&self, index: &str) -> Vec<IndexMetadata> {
        self.open().await.load_indices_by_name(index).await.unwrap()
    }

    /// A file of a segment.
    pub async fn index_file(&self, segment: &IndexMetadata, name: &str) -> Arc<dyn IndexReader> {
        let dataset = self.open().await;
        let store = LanceIndexStore::from_dataset_for_existing(&dataset, segment).await;
        store.unwrap().open_index_file(name).await.unwrap()
    }

    /// The table's store, and a path within the table.
    fn locate(&self, within: &str) -> (Arc<dyn ObjectStore>, object_store::path::Path) {
        let (store, base) =
            block_on(lance_io::object_store::ObjectStore::from_uri(&self.uri)).unwrap();
        (store.inner.clone(), format!("{base}/{within}").into())
    }

    pub fn objects(&self) -> Arc<dyn ObjectStore> {
        self.locate("").0
    }

    /// The files below one of the table's folders.
    pub async fn files(&self, within: &str) -> Vec<ObjectMeta> {
        let (objects, folder) = self.locate(within);
        objects.list(Some(&folder)).try_collect().await.unwrap()
    }

    /// Gives each file below a folder the contents that `of_size` makes from its size.
    pub async fn overwrite_files(&self, within: &str, of_size: impl Fn(usize) -> Vec<u8>) {
        for file in self.files(within).await {
            let contents = of_size(file.size as usize);
            if self.folder.is_some() {
                // In place, as a fault would. The store's put replaces the file.
                std::fs::write(format!("/{}", file.location), contents).unwrap();
            } else {
                self.objects()
                    .put(&file.location, contents.into())
                    .await
                    .unwrap();
            }
        }
    }

    pub fn path(&self, within: &str) -> PathBuf {
        assert!(self.folder.is_some(), "a table in memory has no paths");
        Path::new(&self.uri).join(within)
    }

    /// The names in one of the table's folders, sorted.
    pub fn list(&self, within: &str) -> Vec<String> {
        let mut names: Vec<String> = if self.folder.is_some() {
            let entries = std::fs::read_dir(self.path(within)).into_iter().flatten();
            let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
            names.collect()
        } else {
            let (objects, folder) = self.locate(within);
            let found = block_on(objects.list_with_delimiter(Some(&folder))).unwrap();
            let files = found.objects.into_iter().map(|file| file.location);
            let paths = files.chain(found.common_prefixes);
            paths.map(|path| path.filename().unwrap().into()).collect()
        };
        names.sort();
        names
    }

    /// Requires that an index serves the first filter, and that each gives the rows of a scan.
    pub async fn assert_equals_scan(&self, filters: &[Expr]) {
        let dataset = Arc::new(self.open().await);
        let mut first = dataset.scan();
        let plan = first.filter_expr(filters[0].clone()).explain_plan(false);
        let plan = Box::pin(plan).await.unwrap();
        assert!(plan.contains("ScalarIndexQuery"), "no index in {plan}");
        for filter in filters {
            let indexed = addresses(&dataset, filter, true).await;
            assert_eq!(
                indexed,
                addresses(&dataset, filter, false).await,
                "{filter}"
            );
        }
    }

    /// Requires that `verify` finds no fault.
    pub async fn assert_verified(&self, index: &str) {
        let verdict = self.builder().verify(index).await.unwrap();
        assert_eq!(verdict.faults, Vec::<String>::new());
    }
}

/// The sorted addresses of the rows that match.
pub async fn addresses(dataset: &Dataset, filter: &Expr, use_index: bool) -> Vec<u64> {
    let mut scan = dataset.scan();
    scan.empty_project().unwrap().with_row_address();
    scan.filter_expr(filter.clone()).use_scalar_index(use_index);
    let found = Box::pin(scan.try_into_batch()).await.unwrap();
    let mut found = found["_rowaddr"]
        .as_primitive::<UInt64Type>()
        .values()
        .to_vec();
    found.sort_unstable();
    found
}

/// Requires an error of `kind` whose message has all of `words`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error: Error = result.err().expect("an error");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no '{word}' in: {error}");
    }
}
