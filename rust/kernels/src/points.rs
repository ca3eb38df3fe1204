//! Vectors in the compact form in which they are compared with many centroids.

use crate::nearest::Metric;
use crate::principal_axes;
use crate::products::{Panels, Rows};

/// The most vectors that a frame looks at, if they have no more numbers than the second.
const FRAME_VECTORS: usize = 4096;
const FRAME_NUMBERS: usize = 2 << 20;
const VECTORS_FOR_MEDIAN: usize = 127;
/// With fewer centroids, projecting a vector costs more than it saves.
const MIN_CENTROIDS_TO_PROJECT: usize = 512;
/// Heads must hold this much of the vectors' squared lengths.
const MIN_SHARE: f32 = 0.5;
/// A guess at the greatest cosine between what heads leave out of a point and its nearest centroid.
const TAIL_COSINE: f32 = 0.7;
/// A guess at the same for a head and the error of rounding another, which are all but orthogonal.
const ERROR_COSINE: f32 = 0.3;
/// The vectors that are projected at a time.
const BLOCK: usize = 96;

/// Where a set of vectors lies: its centre, and perhaps its principal axes.
pub struct Frame {
    pub(crate) metric: Metric,
    /// The origin under the dot product.
    pub(crate) centre: Vec<f32>,
    /// With the scale of each.
    axes: Option<(Panels, Vec<f32>)>,
}

/// Vectors in 8 bits, relative to a [`Frame`].
pub(crate) struct Points {
    pub(crate) whole: Rows,
    /// Their coordinates along the frame's axes.
    heads: Option<Rows>,
    /// The dot product of two points exceeds that of their heads by at most that of their doubts.
    pub(crate) doubts: Vec<f32>,
}

impl Frame {
    /// How many vectors [`Self::new`] has a use for.
    pub fn wanted_vectors(dimension: usize, centroids: usize) -> usize {
        let for_axes = |width| (FRAME_NUMBERS / dimension).clamp(4 * width, FRAME_VECTORS);
        head_width(dimension, centroids).map_or(VECTORS_FOR_MEDIAN, for_axes)
    }

    /// For comparing vectors like these, of which there is at least one, with so many centroids.
    pub fn new(vectors: &[f32], dimension: usize, metric: Metric, centroids: usize) -> Self {
        let some = |most: usize| -> Vec<&[f32]> {
            let (all, count) = (vectors.chunks_exact(dimension), vectors.len() / dimension);
            all.step_by(count.div_ceil(most)).collect()
        };
        let centre = match metric {
            Metric::L2 => median(&some(VECTORS_FOR_MEDIAN)),
            Metric::Dot => vec![0.0; dimension],
        };
        let wanted = Self::wanted_vectors(dimension, centroids);
        let axes = head_width(dimension, centroids)
            .map(|width| principal_axes::find(&some(wanted), &centre, width))
            .filter(|(_, share)| *share >= MIN_SHARE)
            .map(|(axes, _)| {
                let all: Vec<u32> = (0..axes.count() as u32).collect();
                (Panels::new(&axes, &all), axes.scales().to_vec())
            });
        Self {
            metric,
            centre,
            axes,
        }
    }

    /// The coordinates of a vector.
    pub fn dimension(&self) -> usize {
        self.centre.len()
    }

    /// The memory that one of [`Points`] takes at most.
    pub(crate) fn bytes_per_point(dimension: usize) -> usize {
        let head = head_width(dimension, usize::MAX).map_or(0, Rows::bytes_per_row);
        Rows::bytes_per_row(dimension) + head + size_of::<f32>()
    }

    /// No points yet, and room for `capacity`.
    pub(crate) fn no_points(&self, capacity: usize) -> Points {
        let heads = |(_, scales): &(_, Vec<f32>)| Rows::with_capacity(scales.len(), capacity);
        Points {
            whole: Rows::with_capacity(self.dimension(), capacity),
            heads: self.axes.as_ref().map(heads),
            doubts: Vec::with_capacity(capacity),
        }
    }

    /// `vectors` are end to end.
    pub(crate) fn points(&self, vectors: &[f32]) -> Points {
        let mut points = self.no_points(vectors.len() / self.dimension());
        let (mut products, mut head) = (Vec::new(), Vec::new());
        for block in vectors.chunks(BLOCK * self.dimension()) {
            let (whole, first) = (&mut points.whole, points.doubts.len());
            (block.chunks_exact(self.dimension())).for_each(|row| whole.push(row, &self.centre));
            let (Some((axes, scales)), Some(heads)) = (&self.axes, &mut points.heads) else {
                let own = whole.norms()[first..].iter().zip(&whole.errors()[first..]);
                (points.doubts).extend(own.map(|(norm, error)| rounding(*norm, *error).sqrt()));
                continue;
            };
            let members: Vec<u32> = (first as u32..whole.count() as u32).collect();
            axes.products(whole, &members, &mut products);
            let origin = vec![0.0; scales.len()];
            for (at, products) in (first..).zip(products.chunks(axes.stride())) {
                let (own, pairs) = (whole.scales()[at], products.iter().zip(scales));
                head.clear();
                head.extend(pairs.map(|(product, scale)| *product as f32 * scale * own));
                heads.push(&head, &origin);
                let tail = (whole.norms()[at] - heads.norms()[at]).max(0.0);
                let rounding = rounding(heads.norms()[at], heads.errors()[at]);
                let doubt = TAIL_COSINE * tail + ERROR_COSINE * rounding;
                points.doubts.push(doubt.sqrt());
            }
        }
        points
    }
}

impl Points {
    /// Their number.
    pub(crate) fn count(&self) -> usize {
        self.doubts.len()
    }

    /// Adds others of the same frame.
    pub(crate) fn append(&mut self, other: &Self) {
        self.whole.append(&other.whole);
        if let (Some(own), Some(other)) = (&mut self.heads, &other.heads) {
            own.append(other);
        }
        self.doubts.extend_from_slice(&other.doubts);
    }

    pub(crate) fn are_projected(&self) -> bool {
        self.heads.is_some()
    }

    /// Without axes, a head is the whole point.
    pub(crate) fn heads(&self) -> &Rows {
        self.heads.as_ref().unwrap_or(&self.whole)
    }
}

/// The number of axes, if they are worth looking for.
fn head_width(dimension: usize, centroids: usize) -> Option<usize> {
    let width = if dimension > 1024 { 256 } else { 128 };
    (centroids >= MIN_CENTROIDS_TO_PROJECT && dimension >= 3 * width).then_some(width)
}

/// The square of the doubt that rounding causes in a vector, from its squared length and its error.
///
/// Rounding `a` and `b` by `e` and `f` changes their product by at most `e|b| + f|a| + ef`. By
/// Cauchy and Schwarz that is at most the product of their doubts, whatever `USUAL` is.
fn rounding(norm: f32, error: f32) -> f32 {
    const USUAL: f32 = 0.012;
    USUAL * norm + error * error * (1.0 / USUAL + 1.0)
}

/// That of each coordinate.
pub fn median<T: Copy + PartialOrd>(vectors: &[&[T]]) -> Vec<T> {
    let median = |column: usize| {
        let mut values: Vec<T> = vectors.iter().map(|vector| vector[column]).collect();
        let order = |a: &T, b: &T| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
        *values.select_nth_unstable_by(vectors.len() / 2, order).1
    };
    (0..vectors[0].len()).map(median).collect()
}
