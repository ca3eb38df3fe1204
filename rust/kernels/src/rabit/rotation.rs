//! Lance's fast rotation, to the same bits: four rounds of sign flips and Hadamard transforms.

const ROUNDS: usize = 4;

/// For a dimension that 8 divides.
pub struct Rotation {
    /// For each round and coordinate, the sign bit of a float if it is to be flipped.
    flips: Vec<u32>,
}

impl Rotation {
    /// `signs` has a bit for each round and coordinate.
    pub fn new(signs: &[u8]) -> Self {
        let bits = |byte: &u8| std::array::from_fn::<_, 8, _>(|n| u32::from(byte >> n & 1) << 31);
        Self {
            flips: signs.iter().flat_map(bits).collect(),
        }
    }

    pub fn dimension(&self) -> usize {
        self.flips.len() / ROUNDS
    }

    #[inline(always)]
    pub fn apply(&self, vector: &mut [f32]) {
        let (dimension, window) = (vector.len(), 1 << vector.len().ilog2());
        let scale = 1.0 / (window as f32).sqrt();
        for (round, flips) in self.flips.chunks(dimension).enumerate() {
            for (x, flip) in vector.iter_mut().zip(flips) {
                *x = f32::from_bits(x.to_bits() ^ flip);
            }
            let part = &mut vector[round % 2 * (dimension - window)..][..window];
            hadamard(part);
            part.iter_mut().for_each(|x| *x *= scale);
            if window < dimension {
                let (left, right) = vector.split_at_mut(dimension / 2);
                (left.iter_mut().zip(right)).for_each(|(x, y)| (*x, *y) = (*x + *y, *x - *y));
            }
        }
        if window < dimension {
            vector.iter_mut().for_each(|x| *x *= 0.25);
        }
    }
}

#[inline(always)]
fn hadamard(values: &mut [f32]) {
    let eights = values.as_chunks_mut::<8>().0;
    for eight in eights.iter_mut() {
        *eight = within::<4>(within::<2>(within::<1>(*eight)));
        // Vectorized across eights, this loop would spend its time on transposing them.
        std::hint::black_box(());
    }
    let mut half = 1;
    while half < eights.len() {
        for block in eights.chunks_exact_mut(2 * half) {
            let (left, right) = block.split_at_mut(half);
            for (left, right) in left.iter_mut().zip(right) {
                let (x, y) = (*left, *right);
                *left = std::array::from_fn(|n| x[n] + y[n]);
                *right = std::array::from_fn(|n| x[n] - y[n]);
                std::hint::black_box(());
            }
        }
        half *= 2;
    }
}

/// The sums and differences of numbers that are `HALF` apart.
#[inline(always)]
fn within<const HALF: usize>(x: [f32; 8]) -> [f32; 8] {
    let sign = |n: usize| if n & HALF == 0 { 0 } else { 1 << 31 };
    std::array::from_fn(|n| x[n ^ HALF] + f32::from_bits(x[n].to_bits() ^ sign(n)))
}
