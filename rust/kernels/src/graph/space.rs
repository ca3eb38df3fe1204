//! The nodes of a graph: their codes, coordinates and distances.

use crate::distance::distance;
use crate::nearest::Metric;
use crate::simd::widest;

/// The codes of all nodes, end to end.
pub enum Codes<'a> {
    /// The coordinates themselves.
    Floats(&'a [f32]),
    /// Numbers of another type, with a function that writes a node's coordinates.
    Other(&'a (dyn Fn(usize, &mut [f32]) + Sync)),
    /// Eight coordinates in a byte. Their squared distance is Hamming's.
    Bits(&'a [u8]),
    /// A byte for each coordinate.
    Scalar {
        /// Each counts steps.
        codes: &'a [u8],
        /// The coordinate of the code 0.
        least: f32,
        /// What one more adds to it.
        step: f32,
    },
    /// The number of a codeword for each sub-vector. Of two in one byte, the first has the low bits.
    Product {
        /// Those numbers.
        codes: &'a [u8],
        /// 4 or 8.
        bits: usize,
        /// The codewords of the first sub-vector, then those of the next.
        codebook: &'a [f32],
        /// The coordinates of a codeword.
        width: usize,
    },
}

/// The nodes of a graph, numbered from 0.
pub struct Space<'a> {
    /// How many there are. At least one.
    pub count: usize,
    /// How many coordinates each has.
    pub dimension: usize,
    /// Where they are.
    pub codes: Codes<'a>,
    /// The distance between coordinates that ranks nodes as `between` does.
    pub metric: Metric,
    /// The distance that an edge records.
    pub between: &'a (dyn Fn(u32, u32) -> f32 + Sync),
}

impl Space<'_> {
    pub(super) fn decode(&self, node: u32, point: &mut [f32]) {
        let (node, dimension) = (node as usize, self.dimension);
        match self.codes {
            Codes::Floats(values) => point.copy_from_slice(nth(values, node, dimension)),
            Codes::Other(convert) => convert(node, point),
            Codes::Bits(bytes) => {
                let eights = point.as_chunks_mut::<8>().0.iter_mut();
                for (eight, byte) in eights.zip(nth(bytes, node, dimension / 8)) {
                    *eight = std::array::from_fn(|bit| f32::from(byte >> bit & 1));
                }
            }
            Codes::Scalar { codes, least, step } => widest(
                #[inline(always)]
                || {
                    for (x, code) in point.iter_mut().zip(nth(codes, node, dimension)) {
                        *x = least + step * f32::from(*code);
                    }
                },
            ),
            Codes::Product {
                codes,
                bits,
                codebook,
                width,
            } => {
                let codes = nth(codes, node, dimension / width * bits / 8);
                for (number, part) in point.chunks_exact_mut(width).enumerate() {
                    let code = usize::from(codes[number * bits / 8] >> (number * bits % 8));
                    let codeword = number << bits | code & ((1 << bits) - 1);
                    part.copy_from_slice(nth(codebook, codeword, width));
                }
            }
        }
    }
}

fn nth<T>(all: &[T], number: usize, length: usize) -> &[T] {
    &all[number * length..][..length]
}

/// A few nodes, numbered from 0, among which many distances are measured.
pub(super) struct Subset<'a> {
    space: &'a Space<'a>,
    nodes: Vec<u32>,
    /// Only for product codes, whose own distance takes a look-up for each sub-vector.
    points: Vec<f32>,
}

impl<'a> Subset<'a> {
    pub fn new(space: &'a Space<'a>) -> Self {
        Self {
            space,
            nodes: Vec::new(),
            points: Vec::new(),
        }
    }

    pub fn load(&mut self, nodes: impl Iterator<Item = u32>) {
        self.nodes.clear();
        self.nodes.extend(nodes);
        if let Codes::Product { .. } = self.space.codes {
            let dimension = self.space.dimension;
            self.points.resize(self.nodes.len() * dimension, 0.0);
            for (node, point) in self.nodes.iter().zip(self.points.chunks_mut(dimension)) {
                self.space.decode(*node, point);
            }
        }
    }

    pub fn between(&self, a: u32, b: u32) -> f32 {
        let among = |points: &[f32], a: u32, b: u32| {
            let point = |number| nth(points, number as usize, self.space.dimension);
            distance(point(a), point(b), self.space.metric)
        };
        let (first, second) = (self.nodes[a as usize], self.nodes[b as usize]);
        match self.space.codes {
            Codes::Floats(points) => among(points, first, second),
            Codes::Product { .. } => among(&self.points, a, b),
            Codes::Other(_) | Codes::Bits(_) | Codes::Scalar { .. } => {
                (self.space.between)(first, second)
            }
        }
    }
}
