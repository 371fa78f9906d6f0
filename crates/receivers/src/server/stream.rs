//! Drives a [`Session`] from one connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use fishweir_event::{Receipt, Verdict};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::listener::{CROWDED_IDLE_TIME, WRITE_TIME};
use super::{DRAIN_TIME, Phase, READ_BYTES, Shared, Workbench};
use crate::budget::Lease;
use crate::wire::{Collector, Flush, Replies, Session, Violation};

/// The most that one read takes while memory is short, or before it has been granted.
const SHORT_READ_BYTES: usize = 8 << 10;
/// How often a silent connection is looked at: if it holds unfinished input, and if it may have to make way.
const SOON: Duration = Duration::from_secs(1);
const SELDOM: Duration = Duration::from_secs(15);
const LONGEST_SLEEP: Duration = Duration::from_hours(24);
/// At shutdown, a sender that is silent for this long has nothing more on its way.
const DRAINED_SILENCE: Duration = Duration::from_millis(50);
/// How long a sender may hold memory for which others wait.
const IN_THE_WAY_TIME: Duration = Duration::from_secs(10);
/// One that still holds more than this, once it has let go of unfinished events, is closed.
const HOARD_BYTES: usize = 1 << 20;

struct Connection<'a, S> {
    stream: S,
    session: &'a mut dyn Session,
    shared: &'a Shared,
    lease: Lease<'a>,
    /// Replies that may be written. A connection is not read while it writes, so few can wait.
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    heard: Instant,
    /// Whether it waits for the sender, and not for room or memory. Only that time counts as silence.
    is_listening: bool,
    /// Since when it has held memory for which others wait, and finished no event.
    in_the_way_since: Option<Instant>,
}

enum Progress {
    Decoded,
    /// The queue filled while it waited for input.
    NoRoom,
    Ended,
    Refused(Violation),
}

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    session: &mut dyn Session,
    peer: &str,
    shared: &Shared,
) {
    let (outbox, mut replies) = mpsc::unbounded_channel();
    let (lease, heard) = (shared.budget.lease(), Instant::now());
    let mut connection = Connection {
        stream,
        session,
        shared,
        lease,
        outbox,
        heard,
        is_listening: false,
        in_the_way_since: None,
    };
    if let Err(Violation(what)) = connection.run(&mut replies).await {
        shared.notice(format_args!("closed the connection from {peer}: {what}"));
    }
    if connection.session.held_bytes() > 0 {
        // At shutdown this may overfill the queue, but only with memory that is already spent.
        tokio::select! {
            () = shared.inbox.room() => {}
            () = shared.reaches(Phase::Stopping) => {}
        }
        connection.flush(Flush::End);
    }
    let Connection { mut stream, outbox, lease, .. } = connection;
    drop((outbox, lease));
    while let Some(reply) = replies.recv().await {
        if !write(&mut stream, &reply).await {
            return;
        }
    }
    let _ = timeout(SOON, stream.shutdown()).await;
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> bool {
    let written = timeout(WRITE_TIME, async { stream.write_all(bytes).await.and(stream.flush().await) });
    matches!(written.await, Ok(Ok(())))
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    async fn run(&mut self, replies: &mut mpsc::UnboundedReceiver<Vec<u8>>) -> Result<(), Violation> {
        let shared = self.shared;
        let mut stopping = pin!(shared.reaches(Phase::Stopping));
        let (mut drain_until, mut looked, mut can_write) = (None, self.heard, true);
        let mut crowded = pin!(shared.becomes_crowded());
        let mut may_make_way = false;
        let mut timer = pin!(sleep_until(looked + SOON));
        loop {
            tokio::select! {
                biased;
                Some(reply) = replies.recv() => can_write = can_write && write(&mut self.stream, &reply).await,
                () = &mut stopping, if drain_until.is_none() => {
                    self.heard = Instant::now();
                    drain_until = Some(self.heard + DRAIN_TIME);
                    if !self.session.replies() {
                        // A sender that watches for this stops writing, and so loses nothing.
                        let _ = timeout(DRAINED_SILENCE, self.stream.shutdown()).await;
                    }
                }
                progress = self.advance() => match progress {
                    Progress::Decoded | Progress::NoRoom => {
                        self.heard = Instant::now();
                        if drain_until.is_some_and(|until| self.heard >= until) {
                            return Err(Violation("it was still sending at shutdown"));
                        }
                        self.settle_memory()?;
                        // A sender that always has more must not keep the thread from the others.
                        tokio::task::yield_now().await;
                    }
                    Progress::Ended => return Ok(()),
                    Progress::Refused(violation) => return Err(violation),
                },
                () = &mut crowded, if !may_make_way => {
                    may_make_way = true;
                    crowded.set(shared.becomes_crowded());
                }
                () = &mut timer => {
                    looked = Instant::now();
                    may_make_way = *shared.is_crowded.borrow();
                    if !self.look(looked, drain_until.is_some())? {
                        return Ok(());
                    }
                }
            }
            let interval = match drain_until {
                Some(_) => DRAINED_SILENCE,
                None if self.session.held_bytes() > 0 => SOON,
                None if may_make_way => SELDOM.min(shared.idle_timeout),
                None => shared
                    .idle_timeout
                    .saturating_sub(looked.saturating_duration_since(self.heard))
                    .min(LONGEST_SLEEP),
            };
            timer.as_mut().reset(looked.max(self.heard) + interval);
        }
    }

    /// Waits for memory, room and input, and decodes one batch. Cancelling it loses nothing.
    async fn advance(&mut self) -> Progress {
        let (held_bytes, shared) = (self.session.held_bytes(), self.shared);
        self.is_listening = false;
        self.lease.cover(held_bytes).await;
        shared.inbox.room().await;
        poll_fn(|context| self.poll_decode(context)).await
    }

    fn poll_decode(&mut self, context: &mut Context<'_>) -> Poll<Progress> {
        if !self.shared.inbox.has_room() {
            return Poll::Ready(Progress::NoRoom);
        }
        let mut workbench = self.shared.workbench();
        let Workbench { collector, buffer } = &mut *workbench;
        let mut input =
            ReadBuf::new(&mut buffer[..if self.lease.has_plenty() { READ_BYTES } else { SHORT_READ_BYTES }]);
        let mut has_ended = false;
        while !self.session.has_backlog() && !has_ended && input.remaining() > 0 {
            let before = input.filled().len();
            match Pin::new(&mut self.stream).poll_read(context, &mut input) {
                Poll::Pending if before == 0 => {
                    self.is_listening = true;
                    return Poll::Pending;
                }
                Poll::Pending => break,
                // Many senders end with a reset, or without closing TLS, and nothing is wrong with their data.
                Poll::Ready(outcome) => has_ended = outcome.is_err() || input.filled().len() == before,
            }
        }
        self.shared.pacing.count(input.filled().len());
        let mut replies = Replies::default();
        let outcome = self.session.feed(input.filled(), collector, &mut replies);
        if self.submit(collector, replies) {
            self.in_the_way_since = None;
        }
        Poll::Ready(match outcome {
            Err(violation) => Progress::Refused(violation),
            Ok(()) if has_ended && !self.session.has_backlog() => Progress::Ended,
            Ok(()) => Progress::Decoded,
        })
    }

    /// Looks at a connection that has made no progress for a while. Returns whether it stays open.
    fn look(&mut self, now: Instant, is_draining: bool) -> Result<bool, Violation> {
        let shared = self.shared;
        if !self.is_listening {
            self.heard = now;
            return Ok(true);
        }
        let silence = now - self.heard;
        if self.session.held_bytes() > 0 {
            self.flush(Flush::Silence(silence));
        }
        self.settle_memory()?;
        let must_make_way = *shared.is_crowded.borrow() && silence >= CROWDED_IDLE_TIME;
        Ok(!(is_draining && silence >= DRAINED_SILENCE || must_make_way || silence >= shared.idle_timeout))
    }

    /// Deals with a sender that has held shared memory for too long while others wait for it.
    fn settle_memory(&mut self) -> Result<(), Violation> {
        self.lease.try_cover(self.session.held_bytes());
        if !self.lease.is_in_the_way() || !self.shared.inbox.has_room() {
            self.in_the_way_since = None;
        } else if self.in_the_way_since.get_or_insert_with(Instant::now).elapsed() >= IN_THE_WAY_TIME {
            self.flush(Flush::Pressure);
            self.lease.try_cover(self.session.held_bytes());
            if self.lease.is_in_the_way() && self.session.held_bytes() > HOARD_BYTES {
                return Err(Violation("it was too slow with a long record while memory was short"));
            }
        }
        Ok(())
    }

    fn flush(&mut self, why: Flush) {
        let (mut workbench, mut replies) = (self.shared.workbench(), Replies::default());
        self.session.flush(why, &mut workbench.collector, &mut replies);
        self.submit(&mut workbench.collector, replies);
    }

    /// Returns whether there was anything to queue.
    fn submit(&self, collector: &mut Collector, Replies { at_once, once_stored }: Replies) -> bool {
        if !at_once.is_empty() {
            let _ = self.outbox.send(at_once);
        }
        let receipt = (!once_stored.is_empty()).then(|| {
            let outbox = self.outbox.clone();
            Receipt::new(move |verdict| {
                if verdict == Verdict::Committed {
                    let _ = outbox.send(once_stored);
                }
            })
        });
        self.shared.inbox.submit(collector, receipt).is_some()
    }
}
