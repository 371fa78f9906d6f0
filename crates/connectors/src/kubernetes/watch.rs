//! Lists a node's pods, and then watches them, on a thread of its own.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use fishweir_event::{Fault, Notice, threads};
use fishweir_files::{Pod, PodSource};
use parking_lot::{Condvar, Mutex};
use serde_json::error::Category;

use super::api::{ApiServer, Client, Failure};
use super::objects::{Event, EventType, PodList, PodObject, Status};
use super::pods::Pods;
use crate::fault::temporary;

const START_WAIT: Duration = Duration::from_secs(2);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch lasts for one to two times this, so that a cluster's nodes do not all ask again at once.
const WATCH_TIMEOUT: Duration = Duration::from_secs(150);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// The server itself takes no object of over 3 MiB.
const EVENT_LIMIT_BYTES: u64 = 16 << 20;
const LIST_LIMIT_BYTES: u64 = 256 << 20;

/// Follows the pods of one node, with one watch. Give it to [`Kubernetes::pods`](fishweir_files::Kubernetes::pods).
///
/// While the server cannot be reached, pods keep what was known of them, and a notice says so. Its thread ends after
/// this is dropped, when the server next sends anything.
#[derive(Debug)]
pub struct PodWatch {
    server: ApiServer,
    start_wait: Duration,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    pods: Pods,
    is_started: bool,
    /// Whether the first request has ended, either way.
    has_tried: bool,
    is_dropped: bool,
}

impl PodWatch {
    /// A watch through `server`. Nothing connects before the files are read.
    ///
    /// # Errors
    ///
    /// If the address is not valid, or the token or a certificate cannot be read.
    pub fn new(server: ApiServer) -> Result<Self, Fault> {
        server.client()?;
        Ok(Self { server, start_wait: START_WAIT, shared: Arc::default() })
    }

    /// Sets the longest that reading waits at its start for the first list, so that a backlog gets its labels: 2 seconds
    /// by default. A failure ends the wait at once, and nothing waits after that.
    #[must_use]
    pub fn start_wait(mut self, wait: Duration) -> Self {
        self.start_wait = wait;
        self
    }
}

impl PodSource for PodWatch {
    fn start(&self, node: &str, waker: &Waker) {
        let mut state = self.shared.state.lock();
        if std::mem::replace(&mut state.is_started, true) {
            return;
        }
        let (server, shared) = (self.server.clone(), self.shared.clone());
        let watcher = Watcher { server, shared, node: node.to_owned(), waker: waker.clone() };
        if let Err(error) = threads::spawn("pod-watch", move || watcher.run()) {
            return state.pods.note(self.server.origin(), format!("pods are not watched: {error}"));
        }
        let waited =
            self.shared.changed.wait_while_for(&mut state, |state| !state.has_tried, self.start_wait);
        if waited.timed_out() && !self.start_wait.is_zero() {
            let message = "it has not answered yet; until it does, lines are read without their pods' labels";
            state.pods.note(self.server.origin(), message.to_owned());
        }
    }

    fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        self.shared.state.lock().pods.get(uid)
    }

    fn poll(&self, notices: &mut Vec<Notice>) -> bool {
        self.shared.state.lock().pods.take_news(notices)
    }
}

impl Drop for PodWatch {
    fn drop(&mut self) {
        self.shared.state.lock().is_dropped = true;
        self.shared.changed.notify_all();
    }
}

struct Watcher {
    server: ApiServer,
    node: String,
    shared: Arc<Shared>,
    waker: Waker,
}

/// Why the watching of one list has ended.
enum Ending {
    Dropped,
    Failed(Failure),
}

impl<T: Into<Failure>> From<T> for Ending {
    fn from(failure: T) -> Self {
        Self::Failed(failure.into())
    }
}

/// What the operator has been told, so that it is said once.
#[derive(Default)]
struct Reported {
    failure: Option<String>,
    has_no_pods: bool,
}

/// serde's own message may quote the answer.
fn unreadable(error: serde_json::Error) -> Fault {
    match error.classify() {
        Category::Io => temporary(format!("its answer broke off: {}", std::io::Error::from(error))),
        Category::Eof => temporary("its answer broke off, or is over the size limit"),
        Category::Syntax | Category::Data => temporary("its answer is not that of a Kubernetes API server"),
    }
}

fn jittered(time: Duration) -> Duration {
    time.mul_f64(1.0 + fastrand::f64())
}

impl Watcher {
    fn run(self) {
        let (mut pause, mut reported) = (FIRST_PAUSE, Reported::default());
        loop {
            let started = Instant::now();
            let Err(Ending::Failed(failure)) = self.list_and_watch(&mut reported) else { return };
            if let Failure::Other(fault) = failure {
                let cause = fault.to_string();
                if reported.failure.replace(cause.clone()).as_ref() != Some(&cause) {
                    self.note(format!(
                        "{cause}. Until that is mended, the lines of new pods lack their labels"
                    ));
                }
            }
            pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
            if self.update(|_| ()).and_then(|()| self.sleep(jittered(pause))).is_err() {
                return;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn list_and_watch(&self, reported: &mut Reported) -> Result<Infallible, Ending> {
        // A new client reads the certificates again, which may have been replaced.
        let client = self.server.client()?;
        // With version 0 the server answers from its cache. Otherwise it may read every pod of the cluster from etcd.
        let body = client.pods(&self.node, &[("resourceVersion", "0")], LIST_TIMEOUT)?;
        let list: PodList =
            serde_json::from_reader(BufReader::new(body.take(LIST_LIMIT_BYTES))).map_err(unreadable)?;
        let (items, mut version) = (list.items.unwrap_or_default(), list.metadata.resource_version);
        if items.is_empty() && !std::mem::replace(&mut reported.has_no_pods, true) {
            self.note(format!("it has no pods on a node called {:?}; check the node's name", self.node));
        }
        self.update(|pods| pods.replace(items))?;
        loop {
            let started = Instant::now();
            self.watch(&client, &mut version, reported)?;
            // A server that ends each watch at once must not be asked in a tight loop.
            self.sleep(FIRST_PAUSE.saturating_sub(started.elapsed()))?;
        }
    }

    /// Applies the changes since `version`, and moves that on, until the server ends the watch.
    fn watch(
        &self,
        client: &Client<'_>,
        version: &mut String,
        reported: &mut Reported,
    ) -> Result<(), Ending> {
        // A quiet node's version would expire, but for the bookmarks.
        let query = [("watch", "true"), ("allowWatchBookmarks", "true"), ("resourceVersion", version)];
        let mut body = BufReader::new(client.pods(&self.node, &query, jittered(WATCH_TIMEOUT))?);
        if reported.failure.take().is_some() {
            self.note("its pods are watched again".to_owned());
        }
        loop {
            let mut line = Vec::new();
            let read = body.by_ref().take(EVENT_LIMIT_BYTES).read_until(b'\n', &mut line);
            if read.map_err(|error| unreadable(serde_json::Error::io(error)))? == 0 {
                return Ok(());
            }
            let EventType { name } = serde_json::from_slice(&line).map_err(unreadable)?;
            if name == "ERROR" {
                let Event::<Status> { object } = serde_json::from_slice(&line).map_err(unreadable)?;
                return Err(Failure::of_status(object.code).into());
            }
            let Event::<PodObject> { object } = serde_json::from_slice(&line).map_err(unreadable)?;
            version.clone_from(&object.metadata.resource_version);
            self.update(|pods| match name.as_str() {
                "ADDED" | "MODIFIED" => drop(pods.put(object)),
                "DELETED" => {
                    let uid = pods.put(object);
                    pods.delete(uid);
                }
                _ => {}
            })?;
        }
    }

    fn note(&self, message: String) {
        self.shared.state.lock().pods.note(self.server.origin(), message);
        self.waker.wake_by_ref();
    }

    /// Changes the pods, and ends the wait at the start.
    fn update(&self, change: impl FnOnce(&mut Pods)) -> Result<(), Ending> {
        let mut state = self.shared.state.lock();
        change(&mut state.pods);
        state.has_tried = true;
        let (has_news, is_dropped) = (state.pods.has_news(), state.is_dropped);
        drop(state);
        self.shared.changed.notify_all();
        if has_news {
            self.waker.wake_by_ref();
        }
        if is_dropped { Err(Ending::Dropped) } else { Ok(()) }
    }

    fn sleep(&self, time: Duration) -> Result<(), Ending> {
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while_for(&mut state, |state| !state.is_dropped, time);
        if state.is_dropped { Err(Ending::Dropped) } else { Ok(()) }
    }
}
