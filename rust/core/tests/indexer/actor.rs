//! A process whose every request to an in-memory store waits for the test to answer it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance_indexer::DistributedIndexBuilder;
use lance_io::object_store::providers::shared_memory::SharedMemoryStoreProvider;
use lance_io::object_store::{ObjectStoreParams, ObjectStoreProvider, ObjectStoreRegistry};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use url::Url;

/// Each page of a listing is a request, so that a listing is no snapshot.
const PAGE: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Get,
    List,
    Put,
    Create,
    Copy,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reply {
    Pass,
    /// It has no effect, and fails with this text.
    Refuse(&'static str),
    /// A write takes effect, but fails.
    Lose,
    /// A write takes effect, and its reply is lost. The client's own retry gets the answer.
    Repeat,
    /// A create replaces what is there.
    Overwrite,
    /// A copy succeeds with an empty file in place.
    Pending,
}

pub struct Request {
    pub verb: Verb,
    /// For a copy, the destination.
    pub path: String,
    answer: oneshot::Sender<Answer>,
}

/// It is dropped once the request has taken effect.
struct Answer {
    reply: Reply,
    _done: oneshot::Sender<()>,
}

impl Request {
    pub fn is(&self, verb: Verb, part_of_path: &str) -> bool {
        self.verb == verb && self.path.contains(part_of_path)
    }

    pub fn is_commit(&self) -> bool {
        self.is(Verb::Create, ".manifest")
    }

    pub async fn answer(self, reply: Reply) {
        let (_done, done) = oneshot::channel();
        drop(self.answer.send(Answer { reply, _done }));
        done.await.ok();
    }
}

/// How much older than it is a file looks in a listing.
pub type Ages = Arc<dyn Fn(&str) -> Duration + Send + Sync>;

/// Dropping it is a crash: no further request of it has any effect.
pub struct Actor<T> {
    requests: mpsc::UnboundedReceiver<Request>,
    waiting: Vec<Request>,
    task: JoinHandle<T>,
    pub outcome: Option<T>,
}

impl<T: Send + 'static> Actor<T> {
    pub fn start<F>(
        builder: DistributedIndexBuilder,
        objects: Arc<dyn ObjectStore>,
        ages: Ages,
        run: impl FnOnce(DistributedIndexBuilder) -> F,
    ) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, requests) = mpsc::unbounded_channel();
        let builder = builder.inline();
        let gate = Gate {
            objects,
            requests: sender,
            ages,
        };
        serve(builder.object_stores(), Arc::new(gate));
        Self {
            requests,
            waiting: Vec::new(),
            task: tokio::spawn(run(builder)),
            outcome: None,
        }
    }

    /// One of its waiting requests, as `pick` chooses. Gives `None` once it has an outcome.
    pub async fn next(&mut self, pick: usize) -> Option<Request> {
        while self.outcome.is_none() {
            while let Ok(request) = self.requests.try_recv() {
                self.waiting.push(request);
            }
            if !self.waiting.is_empty() {
                return Some(self.waiting.remove(pick % self.waiting.len()));
            }
            tokio::select! {
                biased;
                Some(request) = self.requests.recv() => self.waiting.push(request),
                outcome = &mut self.task => self.outcome = Some(outcome.unwrap()),
            }
        }
        None
    }

    /// Passes its requests up to one that `is_it`, which is left waiting.
    pub async fn run_until(&mut self, is_it: impl Fn(&Request) -> bool) -> Request {
        loop {
            let request = self.next(0).await.expect("it ended before that request");
            if is_it(&request) {
                return request;
            }
            request.answer(Reply::Pass).await;
        }
    }

    pub async fn finish(self) -> T {
        self.finish_with(|_| Reply::Pass).await
    }

    pub async fn finish_with(mut self, mut rule: impl FnMut(&Request) -> Reply) -> T {
        while let Some(request) = self.next(0).await {
            let reply = rule(&request);
            request.answer(reply).await;
        }
        self.outcome.take().unwrap()
    }
}

impl<T> Drop for Actor<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Has every `shared-memory://` URI of a registry mean `objects`.
pub fn serve(registry: &ObjectStoreRegistry, objects: Arc<dyn ObjectStore>) {
    registry.insert("shared-memory", Arc::new(Provider(objects)));
}

#[derive(Debug)]
struct Provider(Arc<dyn ObjectStore>);

#[async_trait]
impl ObjectStoreProvider for Provider {
    async fn new_store(
        &self,
        url: Url,
        params: &ObjectStoreParams,
    ) -> lance::Result<lance_io::object_store::ObjectStore> {
        let stock = SharedMemoryStoreProvider::default();
        let mut store = stock.new_store(url, params).await?;
        store.inner = self.0.clone();
        Ok(store)
    }
}

#[derive(Clone)]
struct Gate {
    objects: Arc<dyn ObjectStore>,
    requests: mpsc::UnboundedSender<Request>,
    ages: Ages,
}

impl Gate {
    async fn ask(&self, verb: Verb, path: &Path) -> Result<Answer> {
        let (answer, answered) = oneshot::channel();
        let path = path.to_string();
        self.requests.send(Request { verb, path, answer }).ok();
        let answer = answered.await.map_err(|_| failure("the process is dead"))?;
        match answer.reply {
            Reply::Refuse(why) => Err(failure(why)),
            _ => Ok(answer),
        }
    }

    async fn page(&self, prefix: &Path, after: &Path) -> Result<Vec<ObjectMeta>> {
        let _answer = self.ask(Verb::List, prefix).await?;
        let files = self.objects.list_with_offset(Some(prefix), after);
        let mut files: Vec<ObjectMeta> = files.take(PAGE).try_collect().await?;
        for file in &mut files {
            file.last_modified -= (self.ages)(file.location.as_ref());
        }
        Ok(files)
    }
}

/// Of a kind that Lance does not spend seconds on retrying.
fn failure(why: &str) -> object_store::Error {
    object_store::Error::NotSupported { source: why.into() }
}

#[async_trait]
impl ObjectStore for Gate {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        let verb = match how.mode {
            PutMode::Create => Verb::Create,
            _ => Verb::Put,
        };
        let answer = self.ask(verb, path).await?;
        let put = || self.objects.put_opts(path, bytes.clone(), how.clone());
        match answer.reply {
            Reply::Lose => put().await.and(Err(failure("no reply"))),
            Reply::Repeat => put().await.and(put().await),
            Reply::Overwrite => self.objects.put(path, bytes.clone()).await,
            _ => put().await,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let _answer = self.ask(Verb::Put, path).await?;
        self.objects.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        let _answer = self.ask(Verb::Get, path).await?;
        self.objects.get_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let gate = self.clone();
        let delete = move |path: Path| {
            let gate = gate.clone();
            async move {
                let _answer = gate.ask(Verb::Delete, &path).await?;
                gate.objects.delete(&path).await.map(|()| path)
            }
        };
        paths.map_ok(delete).try_buffer_unordered(PAGE).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (gate, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let pages = stream::try_unfold(Some(Path::default()), move |after| {
            let (gate, prefix) = (gate.clone(), prefix.clone());
            async move {
                let Some(after) = after else { return Ok(None) };
                let files = gate.page(&prefix, &after).await?;
                let last = files.get(PAGE - 1).map(|file| file.location.clone());
                Result::<_>::Ok(Some((stream::iter(files).map(Ok), last)))
            }
        });
        pages.try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let path = prefix.cloned().unwrap_or_default();
        let _answer = self.ask(Verb::List, &path).await?;
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        let answer = self.ask(Verb::Copy, to).await?;
        match answer.reply {
            Reply::Pending => self.objects.put(to, PutPayload::new()).await.map(drop),
            _ => self.objects.copy_opts(from, to, how).await,
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("gate")
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
