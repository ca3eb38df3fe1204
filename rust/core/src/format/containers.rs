//! Sets of row ids as Roaring's containers, end to end, so that pieces of a set join by copying.
//!
//! A container has the ids that share their upper 48 bits. Here it is a word of those bits and of
//! its count less one, and then its data as Roaring serializes it: up to 4,096 sorted lower halves,
//! or a bit for each. The `roaring` crate would allocate for each container, and most containers of
//! a rare key hold one row.

use bytes::BufMut;

use crate::base::error::{Error, Result};

const HEADER_BYTES: usize = 8;
const ARRAY_LIMIT: usize = 4096;
const BITMAP_BYTES: usize = 8192;
pub(crate) const LARGEST_CONTAINER: usize = HEADER_BYTES + BITMAP_BYTES;
/// Begins a serialized bitmap without run containers.
const COOKIE: u32 = 12346;

#[derive(Clone, Copy)]
struct Container<'a> {
    /// The upper 48 bits of its ids.
    high: u64,
    count: usize,
    data: &'a [u8],
}

fn containers(mut bytes: &[u8]) -> impl Iterator<Item = Container<'_>> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = u64::from_le_bytes(*header);
        let (high, count) = (header >> 16, usize::from(header as u16) + 1);
        let data;
        (data, bytes) = rest.split_at_checked(BITMAP_BYTES.min(2 * count))?;
        Some(Container { high, count, data })
    })
}

fn header(high: u64, count: usize) -> [u8; HEADER_BYTES] {
    (high << 16 | (count as u64 - 1)).to_le_bytes()
}

fn lows(array: &[u8]) -> impl Iterator<Item = u16> + '_ {
    (array.as_chunks().0.iter()).map(|low| u16::from_le_bytes(*low))
}

fn set_bits(bitmap: &mut [u8; BITMAP_BYTES], array: &[u8]) {
    lows(array).for_each(|low| bitmap[usize::from(low >> 3)] |= 1 << (low & 7));
}

/// The first containers, up to the one that reaches `size` bytes, and how many rows they have.
pub(crate) fn first(bytes: &[u8], size: usize) -> (&[u8], u64) {
    let (mut end, mut rows) = (0, 0);
    for container in containers(bytes) {
        end += HEADER_BYTES + container.data.len();
        rows += container.count as u64;
        if end >= size {
            break;
        }
    }
    (&bytes[..end], rows)
}

/// Makes containers of ids. They may come in any order, but each step back costs a header.
#[derive(Default)]
pub(crate) struct List {
    bytes: Vec<u8>,
    /// Where the last container begins. It is an array without a count until it is closed.
    open: usize,
    last: u64,
}

impl List {
    /// Ignores the id that came last. Gives the bytes by which its memory grew.
    #[inline]
    pub fn push(&mut self, id: u64) -> usize {
        let before = self.bytes.capacity();
        if self.bytes.is_empty() || id < self.last || (id ^ self.last) >> 16 != 0 {
            self.close();
            self.open = self.bytes.len();
            self.bytes.reserve(HEADER_BYTES + 2);
            self.bytes.extend_from_slice(&[0; HEADER_BYTES]);
        } else if id == self.last {
            return 0;
        }
        self.last = id;
        self.bytes.extend_from_slice(&(id as u16).to_le_bytes());
        self.bytes.capacity() - before
    }

    /// Where the next id goes, to prefetch it.
    #[inline]
    pub fn end(&self) -> *const u8 {
        self.bytes.as_ptr_range().end
    }

    fn close(&mut self) {
        let Some((head, array)) = self.bytes[self.open..].split_first_chunk_mut() else {
            return;
        };
        let count = array.len() / 2;
        *head = header(self.last >> 16, count);
        if count > ARRAY_LIMIT {
            self.make_bitmap();
        }
    }

    #[inline(never)]
    fn make_bitmap(&mut self) {
        let (mut bitmap, start) = ([0; BITMAP_BYTES], self.open + HEADER_BYTES);
        set_bits(&mut bitmap, &self.bytes[start..]);
        self.bytes.truncate(start);
        self.bytes.extend_from_slice(&bitmap);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.close();
        self.bytes
    }
}

/// How Lance serializes a set of row ids: in both ways, a Roaring bitmap for each upper half.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    RoaringTreemap,
    RowAddrTreeMap,
}

/// Joins the pieces of one set, which have no row in common.
#[derive(Default)]
pub(crate) struct Union {
    bytes: Vec<u8>,
    /// Where the last container begins, and its upper bits.
    last: Option<(usize, u64)>,
    /// While the containers do not ascend, the size that they had when they last did.
    ordered_bytes: Option<usize>,
}

impl Union {
    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        /// Stable row ids may come in any order, with a container for each. So the set is put in
        /// order whenever it has doubled, from this size on.
        const UNORDERED_BYTES: usize = 1 << 20;
        for container in containers(piece) {
            match self.last {
                Some((start, high)) if high == container.high => {
                    let before = self.bytes.split_off(start);
                    self.append(&Vec::from_iter(containers(&before).chain([container])))?;
                }
                Some((_, high)) if high > container.high => {
                    self.ordered_bytes.get_or_insert(self.bytes.len());
                    self.append(&[container])?;
                }
                _ => self.append(&[container])?,
            }
        }
        match self.ordered_bytes {
            Some(size) if self.bytes.len() > 2 * size + UNORDERED_BYTES => self.order(),
            _ => Ok(()),
        }
    }

    /// Makes one container of some with the same upper bits.
    #[inline]
    fn append(&mut self, group: &[Container<'_>]) -> Result<()> {
        let (high, count) = (group[0].high, group.iter().map(|part| part.count).sum());
        self.last = Some((self.bytes.len(), high));
        self.bytes.extend_from_slice(&header(high, count));
        if let [only] = group {
            self.bytes.extend_from_slice(only.data);
        } else if unite(group, count, &mut self.bytes) != count {
            return Err(Error::internal("a row came twice under one key"));
        }
        Ok(())
    }

    fn order(&mut self) -> Result<()> {
        let unordered = std::mem::take(self).bytes;
        let mut all = Vec::from_iter(containers(&unordered));
        all.sort_by_key(|container| container.high);
        (all.chunk_by(|a, b| a.high == b.high)).try_for_each(|group| self.append(group))
    }

    /// Appends the set to `out` and begins another. Gives its count of rows.
    pub fn serialize(&mut self, framing: Framing, out: &mut Vec<u8>) -> Result<u64> {
        const KEPT_BYTES: usize = 1 << 20;
        if self.ordered_bytes.is_some() {
            self.order()?;
        }
        let all = Vec::from_iter(containers(&self.bytes));
        let bitmaps = || all.chunk_by(|a, b| a.high >> 16 == b.high >> 16);
        let count = bitmaps().count();
        out.reserve(8 + 16 * count + self.bytes.len());
        match framing {
            Framing::RoaringTreemap => out.put_u64_le(count as u64),
            Framing::RowAddrTreeMap => out.put_u32_le(count as u32),
        }
        for bitmap in bitmaps() {
            serialize_bitmap(bitmap, framing, out);
        }
        let rows = all.iter().map(|container| container.count as u64).sum();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.last = None;
        Ok(rows)
    }
}

/// Appends the data of a container of `count` rows. Gives how many of them differ.
#[inline(never)]
fn unite(group: &[Container<'_>], count: usize, out: &mut Vec<u8>) -> usize {
    if count <= ARRAY_LIMIT {
        let mut all = Vec::from_iter(group.iter().flat_map(|part| lows(part.data)));
        all.sort_unstable();
        all.dedup();
        out.extend(all.iter().flat_map(|low| low.to_le_bytes()));
        return all.len();
    }
    let mut bitmap = [0; BITMAP_BYTES];
    for part in group {
        match part.count <= ARRAY_LIMIT {
            true => set_bits(&mut bitmap, part.data),
            false => (bitmap.iter_mut().zip(part.data)).for_each(|(all, own)| *all |= own),
        }
    }
    out.extend_from_slice(&bitmap);
    let words = bitmap.as_chunks().0.iter();
    (words.map(|word| u64::from_ne_bytes(*word).count_ones() as usize)).sum()
}

fn serialize_bitmap(bitmap: &[Container<'_>], framing: Framing, out: &mut Vec<u8>) {
    let mut put = |word: u32| out.extend_from_slice(&word.to_le_bytes());
    let mut offset = 8 + 8 * bitmap.len();
    put((bitmap[0].high >> 16) as u32);
    if framing == Framing::RowAddrTreeMap {
        put((offset + bitmap.iter().map(|part| part.data.len()).sum::<usize>()) as u32);
    }
    put(COOKIE);
    put(bitmap.len() as u32);
    for container in bitmap {
        put((container.count as u32 - 1) << 16 | u32::from(container.high as u16));
    }
    for container in bitmap {
        put(offset as u32);
        offset += container.data.len();
    }
    for container in bitmap {
        out.extend_from_slice(container.data);
    }
}

#[cfg(test)]
mod tests {
    use lance_select::RowAddrTreeMap;
    use rand::rngs::SmallRng;
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};
    use roaring::RoaringTreemap;

    use super::*;

    fn list(ids: &[u64]) -> Vec<u8> {
        let mut list = List::default();
        for id in ids {
            list.push(*id);
            list.push(*id);
        }
        list.finish()
    }

    #[test]
    fn pieces_in_any_order_serialize_as_lance_does() {
        let mut union = Union::default();
        for seed in 0..6 {
            let (mut random, mut ids) = (SmallRng::seed_from_u64(seed), Vec::new());
            let starts = [0, 1 << 16, 1 << 31, 1 << 32, 7 << 32, 9 << 40, !0 << 16];
            let mut counts = [1, 2, 4095, 4096, 4097, 50_000, 65_536];
            counts.shuffle(&mut random);
            for (start, count) in starts.into_iter().zip(counts) {
                let lows = rand::seq::index::sample(&mut random, 1 << 16, count);
                ids.extend(lows.iter().map(|low| start + low as u64));
            }
            match seed % 3 {
                0 => ids.shuffle(&mut random),
                _ => ids.sort_unstable(),
            }
            let mut pieces = Vec::from_iter(ids.chunks(random.random_range(500..30_000)));
            if seed % 3 == 1 {
                pieces.shuffle(&mut random);
            }
            let set = RoaringTreemap::from_iter(ids.iter().copied());
            for framing in [Framing::RoaringTreemap, Framing::RowAddrTreeMap] {
                for piece in &pieces {
                    let whole = list(piece);
                    let (head, _) = first(&whole, 100);
                    union.add(head).unwrap();
                    union.add(&whole[head.len()..]).unwrap();
                }
                let (mut found, mut right) = (Vec::new(), Vec::new());
                assert_eq!(union.serialize(framing, &mut found).unwrap(), set.len());
                match framing {
                    Framing::RoaringTreemap => set.serialize_into(&mut right).unwrap(),
                    Framing::RowAddrTreeMap => {
                        let map = RowAddrTreeMap::from(set.clone());
                        map.serialize_into(&mut right).unwrap();
                    }
                }
                assert!(found == right, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_row_in_two_pieces_is_refused() {
        for count in [1, 3000, 65_536] {
            let (mut union, piece) = (Union::default(), list(&Vec::from_iter(0..count)));
            union.add(&piece).unwrap();
            assert!(union.add(&piece).is_err());
        }
    }
}
