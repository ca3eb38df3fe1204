//! A nameless file that blocks are appended to.

use std::fs::File;
use std::io::Result;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) struct Spill {
    file: File,
    end: AtomicU64,
}

impl Spill {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder)?,
            end: AtomicU64::new(0),
        })
    }

    /// Gives the bytes' offset. Several threads may append at once.
    pub fn append(&self, bytes: &[u8]) -> Result<u64> {
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset)?;
        Ok(offset)
    }

    /// Some bytes that were appended.
    pub fn read(&self, offset: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn appends_from_rival_threads_read_back_whole() {
        let folder = tempfile::tempdir().unwrap();
        let spill = &Spill::new(folder.path()).unwrap();
        let append_some = move |seed| {
            let mut random = SmallRng::seed_from_u64(seed);
            let append = |_| {
                let mut bytes = vec![0_u8; random.random_range(0..20_000)];
                random.fill(&mut bytes[..]);
                (spill.append(&bytes).unwrap(), bytes)
            };
            (0..100).map(append).collect::<Vec<_>>()
        };
        let appended = std::thread::scope(|scope| {
            let threads = [0, 1, 2].map(|seed| scope.spawn(move || append_some(seed)));
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        for (offset, bytes) in appended {
            assert!(spill.read(offset, bytes.len()).unwrap() == bytes);
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
