//! Codes in the form that Lance stores and searches.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use lance_arrow::deepcopy::deep_copy_batch_sliced;
use lance_core::ROW_ID_FIELD;
use lance_index::vector::quantizer::{Quantization, Quantizer};
use lance_index::vector::storage::VectorStore;
use lance_linalg::distance::DistanceType;

use super::quantizer::storage;
use super::vectors::Shape;
use crate::base::error::Result;

pub(super) fn schema(quantizer: &Quantizer, shape: &Shape) -> Schema {
    fn fields(quantizer: &impl Quantization) -> Vec<Field> {
        [vec![quantizer.field()], quantizer.extra_fields()].concat()
    }
    let fields = match quantizer {
        // Their own fields do not say what Lance's builder writes.
        Quantizer::Flat(_) | Quantizer::FlatBin(_) => {
            let (element, size) = (shape.element.clone(), shape.dimension as i32);
            let vector = DataType::new_fixed_size_list(element, size, true);
            vec![Field::new(quantizer.column(), vector, false)]
        }
        Quantizer::Product(pq) => fields(pq),
        Quantizer::Scalar(sq) => fields(sq),
        Quantizer::Rabit(rq) => fields(rq),
    };
    Schema::new([vec![ROW_ID_FIELD.clone()], fields].concat())
}

/// Takes all codes of one IVF partition or, if they are stored row by row, any codes.
pub(super) fn arrange(
    quantizer: Quantizer,
    metric: DistanceType,
    mut codes: Vec<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    // Joining several copies them, and a slice would count as its whole array towards a page.
    if let [only] = codes.as_mut_slice() {
        *only = deep_copy_batch_sliced(only)?;
    }
    Ok(match quantizer {
        Quantizer::Flat(flat) => storage(flat, metric, codes)?.to_batches()?.collect(),
        Quantizer::FlatBin(flat) => storage(flat, metric, codes)?.to_batches()?.collect(),
        Quantizer::Product(pq) => storage(pq, metric, codes)?.to_batches()?.collect(),
        Quantizer::Scalar(sq) => storage(sq, metric, codes)?.to_batches()?.collect(),
        Quantizer::Rabit(rq) => storage(rq, metric, codes)?.to_batches()?.collect(),
    })
}
