//! Normalises vectors and gives their scalar codes, to the same bits as Lance.

use crate::simd::widest;

/// Each vector over its length, and whether it is finite then.
pub fn normalized(vectors: &[f32], dimension: usize) -> (Vec<f32>, Vec<bool>) {
    // Lance adds a vector's squares one by one. A few vectors at a time keep the adders busy.
    const TOGETHER: usize = 8;
    let (mut out, mut finite) = (Vec::with_capacity(vectors.len()), Vec::new());
    for block in vectors.chunks(TOGETHER * dimension) {
        let count = block.len() / dimension;
        let rows: [_; TOGETHER] =
            std::array::from_fn(|n| &block[n % count * dimension..][..dimension]);
        let mut squares = [0.0_f32; TOGETHER];
        for at in 0..dimension {
            (squares.iter_mut().zip(rows)).for_each(|(sum, row)| *sum += row[at] * row[at]);
        }
        for (row, square) in rows.iter().zip(squares).take(count) {
            let (length, first) = (square.sqrt(), out.len());
            out.extend_from_slice(row);
            finite.push(widest(
                #[inline(always)]
                || {
                    out[first..].iter_mut().fold(true, |all, x| {
                        *x /= length;
                        all & x.is_finite()
                    })
                },
            ));
        }
    }
    (out, finite)
}

/// Whether no number is infinite or NaN.
pub fn are_finite(numbers: &[f32]) -> bool {
    widest(
        #[inline(always)]
        || numbers.iter().fold(true, |all, x| all & x.is_finite()),
    )
}

/// The step of each finite number, among 255 from `least` to `most`.
pub fn scalar_codes(numbers: &[f32], (least, most): (f64, f64)) -> Vec<u8> {
    let mut codes = vec![0; numbers.len()];
    if least == most {
        return codes;
    }
    widest(
        #[inline(always)]
        || {
            for (code, x) in codes.iter_mut().zip(numbers) {
                let step = (f64::from(*x) - least) * 255.0 / (most - least);
                let step = if step > 0.0 { step } else { 0.0 };
                let step = if step < 255.0 { step } else { 255.0 };
                // SAFETY: it is from 0 to 255. A cast that checks this does not vectorize.
                *code = unsafe { step.to_int_unchecked::<i32>() } as u8;
            }
        },
    );
    codes
}
