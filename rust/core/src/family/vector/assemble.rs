//! Has Lance's `IvfIndexBuilder` write a segment from codes that are grouped already.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, stream};
use lance::Dataset;
use lance::index::vector::builder::IvfIndexBuilder;
use lance_index::vector::flat::index::FlatIndex;
use lance_index::vector::ivf::storage::IvfModel;
use lance_index::vector::quantizer::{Quantization, Quantizer};
use lance_index::vector::v3::shuffler::{ShuffleReader, Shuffler};
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_io::stream::RecordBatchStream;
use lance_linalg::distance::DistanceType;
use object_store::path::Path;
use uuid::Uuid;

use super::details;
use super::parts::Parts;
use super::prebuilt::Prebuilt;
use super::settings::Settings;
use super::vectors::Shape;
use crate::error::Result;
use crate::family::Target;
use crate::family::values::VALUE;
use crate::output::{Output, folder_of};

type Files = BoxFuture<'static, lance::Result<Vec<(String, u64)>>>;

/// Writes a finished segment into the folder `attempt`.
pub(super) async fn segment(
    target: &Target,
    settings: &Settings,
    codes: Parts,
    attempt: Uuid,
) -> Result<Output> {
    let assembly = Assembly {
        dataset: Dataset::clone(&target.dataset),
        folder: folder_of(&target.dataset, attempt),
        metric: settings.metric()?,
        ivf: IvfModel::new(settings.centroids()?, None),
        codes,
    };
    let files = match settings.quantizing.quantizer(&Shape::of(target)?)? {
        Quantizer::Flat(flat) => assembly.with_any_sub_index(flat, settings),
        Quantizer::FlatBin(flat) => assembly.with_any_sub_index(flat, settings),
        Quantizer::Product(pq) => assembly.with_any_sub_index(pq, settings),
        Quantizer::Scalar(sq) => assembly.with_any_sub_index(sq, settings),
        // Lance has no graph over these codes.
        Quantizer::Rabit(rq) => assembly.write::<FlatIndex, _>(rq, ()),
    };
    details::output(settings, attempt, files.await?)
}

struct Assembly {
    dataset: Dataset,
    folder: Path,
    metric: DistanceType,
    ivf: IvfModel,
    codes: Parts,
}

impl Assembly {
    fn with_any_sub_index<Q: Quantization + 'static>(
        self,
        quantizer: Q,
        settings: &Settings,
    ) -> Files {
        let graphs = self.codes.graphs.clone();
        match &settings.graph {
            Some(_) => self.write::<Prebuilt, Q>(quantizer, graphs),
            None => self.write::<FlatIndex, Q>(quantizer, ()),
        }
    }

    fn write<S: IvfSubIndex + 'static, Q: Quantization + 'static>(
        self,
        quantizer: Q,
        sub_index: S::BuildParams,
    ) -> Files {
        // The builder passes batches that have codes on to its shuffler untouched, and needs one
        // batch to call it at all.
        let no_codes = RecordBatch::new_empty(Arc::new(Schema::new(vec![quantizer.field()])));
        async move {
            let mut builder = IvfIndexBuilder::<S, Q>::new(
                self.dataset,
                VALUE.to_string(),
                self.folder,
                self.metric,
                Box::new(Shuffled(Mutex::new(Some(Box::new(self.codes))))),
                None,
                None,
                sub_index,
                None,
            )?;
            builder.with_ivf(self.ivf).with_quantizer(quantizer);
            (builder.shuffle_data(Some(stream::iter([Ok(no_codes)])))).await?;
            let files = builder.build().await?.files.into_iter();
            Ok(files.map(|file| (file.path, file.size_bytes)).collect())
        }
        .boxed()
    }
}

/// A shuffler whose work is done.
struct Shuffled(Mutex<Option<Box<dyn ShuffleReader>>>);

#[async_trait]
impl Shuffler for Shuffled {
    async fn shuffle(
        &self,
        _: Box<dyn RecordBatchStream + Unpin + 'static>,
    ) -> lance::Result<Box<dyn ShuffleReader>> {
        let codes = self.0.lock().ok().and_then(|mut codes| codes.take());
        codes.ok_or_else(|| lance::Error::internal("the codes were shuffled twice"))
    }
}
