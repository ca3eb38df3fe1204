//! The copy of a large segment's pages, spread over tasks.
//!
//! The merge task lays the segment's files out, stores their footers and begins their uploads. Each
//! copy task then puts a run of parts. A part's bytes follow from the layout alone, so putting it
//! twice does no harm. Last, the uploads are completed.

use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::build::journal::{Journal, Listing, copy_marker, upload_record};
use crate::format::concat::Contents;
use crate::format::output::{folder_of, retry_request};
use crate::format::parted_file::PartedFile;
use crate::job::results::{all_present, fill};
use crate::table::Target;
use crate::table::uploads::{self, Piece, Upload, Uploads};

/// Ends the name of the file that holds another's footer until that is complete.
const FOOTER: &str = ".footer";
/// How many rounds of copy tasks one segment may take.
const MOST_TURNS: usize = 3;

/// The files of one merge attempt that are being uploaded.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Copying {
    pub folder: Uuid,
    files: Vec<File>,
    /// For each task that has run, the tags of its parts.
    tags: Vec<Option<Vec<String>>>,
    turn: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct File {
    name: String,
    upload: Upload,
    parted: PartedFile,
    is_complete: bool,
}

impl Copying {
    /// Begins the files' uploads, for `most_tasks` tasks or fewer.
    pub async fn begin(
        dataset: &Dataset,
        journal: &Journal,
        uploads: &dyn Uploads,
        folder: Uuid,
        contents: Vec<Contents>,
        most_tasks: usize,
    ) -> Result<Self> {
        let store = dataset.object_store(None).await?;
        let path = |name: &str| folder_of(dataset, folder).join(name);
        let size: u64 = contents.iter().map(Contents::size).sum();
        let share = size.div_ceil(most_tasks as u64);
        let mut files = Vec::new();
        for (nth, file) in contents.into_iter().enumerate() {
            let footer = Piece {
                path: path(&format!("{}{FOOTER}", file.name)),
                bytes: 0..file.footer.len() as u64,
            };
            store.put(&footer.path, &file.footer).await?;
            let pieces = file.pages.into_iter().chain([footer]).collect();
            let parted = PartedFile::new(pieces, share, uploads.least_part_bytes())?;
            // Nobody puts a part before the upload is on record, so no bytes can be left unseen.
            let upload = uploads.begin(path(&file.name)).await?;
            journal.write(&upload_record(folder, nth), &upload).await?;
            files.push(File {
                name: file.name,
                upload,
                parted,
                is_complete: false,
            });
        }
        let parts: usize = files.iter().map(|file| file.parted.part_count()).sum();
        Ok(Self {
            folder,
            files,
            tags: vec![None; parts.min(most_tasks)],
            turn: 0,
        })
    }

    /// The name and the size of each file.
    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        (self.files.iter()).map(|file| (file.name.clone(), file.parted.size()))
    }

    /// The tasks that are left to run.
    pub fn pending(&self) -> Vec<usize> {
        let tasks = 0..self.tags.len();
        tasks.filter(|task| self.tags[*task].is_none()).collect()
    }

    /// A task's parts, each as its file and its number in that.
    fn parts_of(&self, task: usize) -> Vec<(&File, usize)> {
        let mut parts = Vec::new();
        for file in &self.files {
            parts.extend((0..file.parted.part_count()).map(|number| (file, number)));
        }
        let start = |task: usize| task * parts.len() / self.tags.len();
        parts[start(task)..start(task + 1)].to_vec()
    }

    /// Runs one task, and gives the tags of its parts.
    pub async fn run(
        &self,
        target: &Target,
        journal: &Journal,
        task: usize,
    ) -> Result<Vec<String>> {
        journal.check_is_kept(self.folder).await?;
        let marker = copy_marker(self.folder, self.turn, task);
        journal
            .touch(&format!("{marker}{}", Uuid::new_v4()))
            .await?;
        let uploads = uploads_of(&target.dataset).await?;
        let largest = self.files.iter().map(|file| file.parted.part_bytes).max();
        let at_once = uploads.parts_at_once(largest.unwrap_or(1), target.memory_budget);
        let mut puts = Vec::new();
        for (file, number) in self.parts_of(task) {
            let uploads = &uploads;
            puts.push(async move {
                match file.is_complete {
                    true => Ok(String::new()),
                    false => uploads.put(&file.upload, file.parted.part(number)).await,
                }
            });
        }
        let tags = stream::iter(puts).buffered(at_once).boxed().try_collect();
        journal.while_beating(tags).await
    }

    /// Takes what a task gave.
    pub fn record(&mut self, task: usize, tags: Vec<String>) -> Result<()> {
        match self.tags.get_mut(task) {
            Some(slot @ None) => fill("copy task", task, slot, tags),
            _ => Err(Error::invalid(format!(
                "copy task {task} is given twice, or is not of this round"
            ))),
        }
    }

    /// Completes the files, unless it leaves some tasks [pending](Self::pending) again.
    ///
    /// S3 under a KMS key tags equal bytes differently each time. So an attempt at a task that lost
    /// may have outdated the tags of the one that won. By now it has ended.
    pub async fn complete(&mut self, dataset: &Dataset, journal: &Journal) -> Result<()> {
        let tags = all_present("copy task", 0, self.tags.clone())?.concat();
        let folder = self.folder;
        let completed = Box::pin(self.complete_files(dataset, tags));
        let Err(error) = journal.continue_attempt(folder, completed).await else {
            return self.tidy(dataset, journal).await;
        };
        let listing = journal.list().await?;
        for (task, tags) in self.tags.iter_mut().enumerate() {
            if listing.names(&copy_marker(folder, self.turn, task)).len() > 1 {
                *tags = None;
            }
        }
        self.turn += 1;
        match self.pending().is_empty() || self.turn == MOST_TURNS {
            true => Err(error),
            false => Ok(()),
        }
    }

    /// It may run twice, and the reply to a completion may be lost.
    async fn complete_files(&mut self, dataset: &Dataset, tags: Vec<String>) -> Result<()> {
        let (store, mut tags) = (dataset.object_store(None).await?, tags.into_iter());
        let uploads = uploads_of(dataset).await?;
        for file in &mut self.files {
            let own = tags.by_ref().take(file.parted.part_count()).collect();
            if !store.exists(&file.upload.path).await?
                && let Err(error) = uploads.complete(&file.upload, own).await
                && !store.exists(&file.upload.path).await?
            {
                return Err(error);
            }
            file.is_complete = true;
        }
        Ok(())
    }

    async fn tidy(&self, dataset: &Dataset, journal: &Journal) -> Result<()> {
        let store = dataset.object_store(None).await?;
        for file in &self.files {
            let footer = &folder_of(dataset, self.folder).join(format!("{}{FOOTER}", file.name));
            retry_request(|| async {
                match store.inner.delete(footer).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(()),
                    deleted => Ok(deleted?),
                }
            })
            .await?;
        }
        let records = (0..self.files.len()).map(|nth| upload_record(self.folder, nth));
        journal.remove(records.collect::<Vec<_>>()).await
    }
}

/// Aborts the uploads into a folder that is discarded.
pub(super) async fn abort(
    dataset: &Dataset,
    journal: &Journal,
    listing: &Listing,
    folder: Uuid,
) -> Result<()> {
    for name in listing.uploads(folder) {
        if let Some(upload) = journal.read::<Upload>(name).await? {
            let uploads = uploads_of(dataset).await?;
            retry_request(|| uploads.abort(&upload)).await?;
        }
    }
    Ok(())
}

async fn uploads_of(dataset: &Dataset) -> Result<Box<dyn Uploads>> {
    uploads::of(dataset).await?.ok_or_else(|| {
        Error::invalid(
            "these storage options cannot reach an upload that another process began; give every \
             process the same ones",
        )
    })
}
