//! Encodes sorted terms and their numbers as a map of the `fst` crate, in its format 3.
//!
//! That crate's builder spends most of its time in search of nodes that it can use again. This one
//! reuses only the terms' endings, whose nodes have one edge, and finds them in a small table.
//!
//! A node follows the nodes that it leads to. It is read backwards, and its address is that of
//! its last byte. A term's number is the sum of those on its path.

const FORMAT: u64 = 3;
/// The address of a node that is not written: it ends a term, adds nothing and leads nowhere.
const END: usize = 0;

/// A node's last byte has one of these, or none for several edges.
const ONE_EDGE_TO_PREVIOUS: u8 = 0b1100_0000;
const ONE_EDGE: u8 = 0b1000_0000;
const ENDS_TERM: u8 = 0b0100_0000;
/// Its other bits hold a count of edges or a code for one edge's byte, or 0 if that precedes it.
const MOST_IN_LAST_BYTE: usize = 63;
/// The bytes that the format gives the codes from 1 on.
const CODED: &[u8; MOST_IN_LAST_BYTE] =
    b"te/oasripcnw.hlm-du012g=:bf3y5&_4v9678k%?xCDASFIBEjPTzRNM+LOqHG";
/// A node with more edges has a table from each byte to its edge.
const MOST_EDGES_SEARCHED: usize = 32;
/// So many nodes of endings are remembered, each until another takes its place.
const RECENT_BITS: u32 = 14;

/// A way out of a node that is not yet written.
#[derive(Clone, Copy)]
struct Exit {
    /// The length of the node's prefix.
    depth: usize,
    /// `None` where a term ends in the node.
    byte: Option<u8>,
    number: u32,
    target: usize,
}

/// The terms must be distinct and ascend.
pub fn encode<'a>(terms: impl IntoIterator<Item = (&'a [u8], u32)>) -> Vec<u8> {
    let (mut nodes, mut terms) = (Nodes::new(), terms.into_iter().peekable());
    let (mut open, mut count, mut with_previous) = (Vec::new(), 0_u64, 0);
    while let Some((term, mut number)) = terms.next() {
        let next = terms.peek().map(|next| next.0);
        assert!(next.is_none_or(|next| term < next), "terms must ascend");
        let pairs = term.iter().zip(next.unwrap_or_default());
        let with_next = pairs.take_while(|(own, next)| own == next).count();
        // Only this term takes the exit at this depth, and the nodes after it.
        let parting = with_next.max(std::mem::replace(&mut with_previous, with_next));
        let mut target = END;
        for byte in term.iter().skip(parting + 1).rev() {
            target = nodes.for_ending(*byte, target);
        }
        for depth in (with_next..=parting).rev() {
            open.push(Exit {
                depth,
                byte: term.get(depth).copied(),
                number: std::mem::take(&mut number),
                target,
            });
            if depth > with_next {
                let first = open.partition_point(|exit| exit.depth < depth);
                target = nodes.with(&open[first..]);
                open.truncate(first);
            }
        }
        count += 1;
    }
    let root = nodes.with(&open) as u64;
    let mut bytes = nodes.bytes;
    bytes.extend([count, root].into_iter().flat_map(u64::to_le_bytes));
    let checksum = crc_fast::crc32_iscsi(&bytes).rotate_right(15);
    bytes.extend(checksum.wrapping_add(0xa282_ead8).to_le_bytes());
    bytes
}

/// Each method that adds a node gives its address.
struct Nodes {
    bytes: Vec<u8>,
    codes: [u8; 256],
    /// An edge's target and byte, and the address of a node that has only that edge.
    recent: Vec<(u64, usize)>,
}

impl Nodes {
    fn new() -> Self {
        let mut codes = [0; 256];
        (CODED.iter().zip(1..)).for_each(|(byte, code)| codes[usize::from(*byte)] = code);
        let bytes = [FORMAT, 0].into_iter().flat_map(u64::to_le_bytes).collect();
        let recent = vec![(u64::MAX, END); 1 << RECENT_BITS];
        Self {
            bytes,
            codes,
            recent,
        }
    }

    fn for_ending(&mut self, byte: u8, target: usize) -> usize {
        let edge = (target as u64) << 8 | u64::from(byte);
        let place =
            (edge.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT_BITS)) as usize;
        if self.recent[place].0 != edge {
            self.recent[place] = (edge, self.with_one_edge(byte, target));
        }
        self.recent[place].1
    }

    fn with(&mut self, exits: &[Exit]) -> usize {
        match exits {
            [
                Exit {
                    byte: Some(byte),
                    number: 0,
                    target,
                    ..
                },
            ] => self.with_one_edge(*byte, *target),
            _ => self.with_any(exits),
        }
    }

    fn with_one_edge(&mut self, byte: u8, target: usize) -> usize {
        let mut kind = ONE_EDGE_TO_PREVIOUS;
        if target + 1 != self.bytes.len() {
            let distance = distance(self.bytes.len(), target);
            let width = width(distance).max(1);
            self.put(distance, width);
            self.bytes.push(width << 4);
            kind = ONE_EDGE;
        }
        let code = self.codes[usize::from(byte)];
        self.bytes.extend((code == 0).then_some(byte));
        self.end(kind | code)
    }

    fn with_any(&mut self, exits: &[Exit]) -> usize {
        let (ending, edges) = exits.split_at(exits.partition_point(|exit| exit.byte.is_none()));
        let start = self.bytes.len();
        let numbers = (ending.iter().chain(edges.iter().rev())).map(|exit| u64::from(exit.number));
        let distances = edges.iter().rev().map(|edge| distance(start, edge.target));
        let number_width = width(numbers.clone().max().unwrap_or(0));
        let distance_width = width(distances.clone().max().unwrap_or(0)).max(1);
        numbers.for_each(|number| self.put(number, number_width));
        distances.for_each(|distance| self.put(distance, distance_width));
        let bytes = edges.iter().filter_map(|edge| edge.byte);
        self.bytes.extend(bytes.clone().rev());
        if edges.len() > MOST_EDGES_SEARCHED {
            let mut table = [u8::MAX; 256];
            (bytes.zip(0..=u8::MAX)).for_each(|(byte, nth)| table[usize::from(byte)] = nth);
            self.bytes.extend(table);
        }
        self.bytes.push(distance_width << 4 | number_width);
        let kind = if ending.is_empty() { 0 } else { ENDS_TERM };
        if (1..=MOST_IN_LAST_BYTE).contains(&edges.len()) {
            return self.end(kind | edges.len() as u8);
        }
        // A count of 1 would not stand here, so it means 256.
        self.bytes.push(u8::try_from(edges.len()).unwrap_or(1));
        self.end(kind)
    }

    fn put(&mut self, value: u64, width: u8) {
        self.bytes.extend(&value.to_le_bytes()[..width.into()]);
    }

    fn end(&mut self, last_byte: u8) -> usize {
        self.bytes.push(last_byte);
        self.bytes.len() - 1
    }
}

/// What a node that begins at `start` stores for an edge's target.
fn distance(start: usize, target: usize) -> u64 {
    if target == END {
        0
    } else {
        (start - target) as u64
    }
}

/// The bytes that a value needs.
fn width(value: u64) -> u8 {
    (u64::BITS - value.leading_zeros()).div_ceil(8) as u8
}
