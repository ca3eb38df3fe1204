use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

const TARGET: u64 = 1 << 20;

/// A table that consists of sizes.
struct Model {
    shape: Shape,
    next_id: u32,
    rewritten_rows: u64,
    indexed_rows: u64,
}

impl Model {
    fn new() -> Self {
        Self {
            shape: Shape {
                pieces: Vec::new(),
                indexes: Vec::new(),
                target_rows: TARGET,
            },
            next_id: 0,
            rewritten_rows: 0,
            indexed_rows: 0,
        }
    }

    fn append(&mut self, rows: u64) {
        self.shape.pieces.push(Piece {
            sources: RoaringBitmap::from([self.next_id]),
            rows,
            weight: rows,
            is_movable: true,
            ..Piece::default()
        });
        self.next_id += 1;
    }

    /// With one segment over all that there is.
    fn create_index(&mut self) {
        let pieces = &self.shape.pieces;
        let segment = Segment {
            fragments: pieces.iter().map(Piece::first).collect(),
            rows: pieces.iter().map(|piece| piece.rows).sum(),
            kept: Some(Uuid::nil()),
            is_outdated: false,
        };
        self.shape.indexes.push(Index {
            segments: vec![segment],
            most_rows: 1_000_000_000,
            left_out: RoaringBitmap::new(),
        });
    }

    /// Carries the plan out, with `meanwhile` fragments appended before the new ones get their ids.
    /// Gives whether there was anything to do.
    fn maintain(&mut self, meanwhile: &[u64]) -> bool {
        self.shape.settle();
        let mut has_worked = false;
        for index in &self.shape.indexes {
            let covered: u64 = index.segments.iter().map(|it| it.fragments.len()).sum();
            let all: u64 = self.shape.pieces.iter().map(|it| it.sources.len()).sum();
            assert_eq!(covered, all, "each fragment is covered once");
        }
        meanwhile.iter().for_each(|rows| self.append(*rows));
        let Shape {
            pieces, indexes, ..
        } = &mut self.shape;
        for piece in pieces.iter_mut().filter(|piece| piece.is_rewritten) {
            for segment in indexes.iter_mut().flat_map(|index| &mut index.segments) {
                if !segment.fragments.is_disjoint(&piece.sources) {
                    assert!(segment.kept.is_none() && piece.sources.is_subset(&segment.fragments));
                    segment.fragments -= &piece.sources;
                    segment.fragments.insert(self.next_id);
                }
            }
            (piece.sources, piece.is_rewritten) = (RoaringBitmap::from([self.next_id]), false);
            self.next_id += 1;
            self.rewritten_rows += piece.rows;
            has_worked = true;
        }
        pieces.sort_by_key(Piece::first);
        for segment in indexes.iter_mut().flat_map(|index| &mut index.segments) {
            if segment.kept.replace(Uuid::nil()).is_none() {
                self.indexed_rows += segment.rows;
                has_worked = true;
            }
        }
        has_worked
    }
}

#[test]
fn a_stream_keeps_few_fragments_and_writes_each_row_logarithmically_often() {
    const CHECKPOINTS: u64 = 1000;
    for rows in [10, 30_000] {
        let mut model = Model::new();
        for checkpoint in 0..CHECKPOINTS {
            model.append(rows);
            model.maintain(&[rows]);
            if [3, 50, 333].contains(&checkpoint) {
                model.create_index();
            }
            let pieces = Vec::from_iter(&model.shape.pieces);
            let locked = model.shape.locked(&pieces);
            let small = pieces.iter().filter(|it| !tiers::is_full(it.rows, TARGET));
            let free = small.clone().filter(|it| !locked.contains(it.first()));
            // Thirteen tiers, and what was appended meanwhile.
            assert!(free.count() <= 14 && small.count() <= 30);
            let segments = model.shape.indexes.iter().map(|it| it.segments.len());
            assert!(segments.max() <= Some(10));
        }
        let appended = 2 * CHECKPOINTS * rows;
        let bound = appended * u64::from(CHECKPOINTS.ilog2() + 1);
        assert!(model.rewritten_rows <= bound, "{}", model.rewritten_rows);
        assert!(model.indexed_rows <= 3 * bound, "{}", model.indexed_rows);
    }
}

#[test]
fn a_second_run_finds_nothing_to_do() {
    for seed in 0..200 {
        let (mut random, mut model) = (StdRng::seed_from_u64(seed), Model::new());
        for _ in 0..8 {
            for _ in 0..random.random_range(1..12) {
                let most = 1 << random.random_range(1..23);
                model.append(random.random_range(1..most));
            }
            for piece in &mut model.shape.pieces {
                piece.waste += u64::from(random.random_bool(0.05)) * piece.rows;
                piece.is_movable &= random.random_bool(0.98);
            }
            if random.random_bool(0.3) {
                model.create_index();
            }
            model.maintain(&[]);
            assert!(!model.maintain(&[]), "seed {seed}");
        }
    }
}

#[test]
fn a_large_segment_is_built_again_only_when_that_pays() {
    let table = |small: usize, wasteful: usize| {
        let mut model = Model::new();
        (0..100).for_each(|_| model.append(TARGET));
        (model.shape.pieces[..wasteful].iter_mut()).for_each(|piece| piece.waste = TARGET / 2);
        (0..small).for_each(|_| model.append(100));
        model.create_index();
        model.maintain(&[])
    };

    assert!(!table(20, 2));
    assert!(table(1000, 0));
    assert!(table(0, 25));
}
