//! Pushing, pulling and stopping from tasks.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crossbeam_channel::{Sender, bounded, unbounded};
use fishweir_engine::{Builder, NewEvent, Pipeline, PullError, PushError};
use fishweir_event::source::{Mode, Turn};
use fishweir_event::{Batch, Changes, Fault, FaultKind, Now, Receipt, Source, Timestamp, Verdict, sink};
use fishweir_test_support::eventually;
use futures_util::StreamExt;
use futures_util::future::join;
use tempfile::tempdir;

use crate::fakes::{Scripted, numbers, numbers_in, upto};
use crate::push::{fill, push};
use crate::queued::stored;

/// Tokio gets no timer and no I/O driver, so nothing can depend on them. Spawning shows that the future is `Send`.
fn under_each_executor<F: Future<Output = ()> + Send + 'static>(test: impl Fn() -> F) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(runtime.spawn(test())).unwrap();
    pollster::block_on(test());
}

fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// Starts a pipeline, and returns once its sink is inside a write. That lasts until the sender is dropped.
fn stuck(builder: Builder) -> (Pipeline, Sender<()>) {
    let ((release, released), (entered, has_entered)) = (bounded::<()>(0), unbounded());
    let sink = sink::from_fn(move |_| {
        let _ = (entered.send(()), released.recv());
        Ok(())
    });
    let pipeline = builder.source(numbers(10)).sink(sink).spawn().unwrap();
    has_entered.recv().unwrap();
    (pipeline, release)
}

#[test]
fn one_thread_pushes_and_pulls_far_more_than_the_queue_holds() {
    under_each_executor(|| async {
        let (dir, (source, pusher)) = (tempdir().unwrap(), push());
        let mut pull = Pipeline::builder(dir.path()).source(source).pull(Mode::Follow).unwrap();
        let send = async move {
            for number in 0..100 {
                let (text, mut batch) = (format!("{number:60000}"), Batch::new());
                batch.push(number, Timestamp::now(), text.as_bytes());
                match number % 3 {
                    0 => pusher.send_async(text).await.unwrap(),
                    1 => pusher.send_event_async(&NewEvent::new(text)).await.unwrap(),
                    _ => pusher.send_batch_async(&batch, None).await.unwrap(),
                }
            }
        };
        let mut received = Vec::new();
        let receive = async {
            while let Some(delivery) = pull.next().await {
                let delivery = delivery.unwrap();
                received.extend(numbers_in(&delivery));
                delivery.ack();
            }
        };
        join(send, receive).await;
        assert_eq!((received, pull.finish_async().await.unwrap().queued), (upto(100), 0));
    });
}

#[test]
fn a_flush_commits_and_a_shutdown_closes() {
    under_each_executor(|| async {
        let (dir, (source, pusher)) = (tempdir().unwrap(), push());
        pusher.send_async("0").await.unwrap();
        assert!(poll_once(pusher.flush_async()).is_pending());
        let pipeline = Pipeline::builder(dir.path()).source(source).spawn().unwrap();
        assert!(poll_once(pipeline.ended()).is_pending());
        pusher.send_async("1").await.unwrap();
        pusher.flush_async().await.unwrap();
        assert_eq!(stored(&dir), upto(2));
        let entered = pipeline.owner().enter();
        assert_eq!(poll_once(pusher.flush_async()), Poll::Ready(Err(PushError::Loop)));
        assert_eq!(poll_once(pusher.send_async("9")), Poll::Ready(Err(PushError::Loop)));
        drop(entered);
        pusher.send_async("2").await.unwrap();
        assert_eq!(pipeline.shutdown_async().await.unwrap().events, 3);
        assert_eq!(pusher.send_async("3").await, Err(PushError::Closed));
    });
}

#[test]
fn a_cancelled_send_has_sent_nothing_and_takes_no_wake_up_from_another() {
    let (dir, (mut source, pusher), wakes) = (tempdir().unwrap(), push(), Arc::<Wakes>::default());
    let (count, waker) = (fill(&pusher), Waker::from(wakes.clone()));
    let context = &mut Context::from_waker(&waker);
    let (mut batch, (sender, verdicts)) = (Batch::new(), unbounded());
    batch.push(0, Timestamp::now(), b"cancelled");
    let receipt = Receipt::new(move |verdict| sender.send(verdict).unwrap());
    let mut cancelled = Box::pin(pusher.send_batch_async(&batch, Some(receipt)));
    let mut kept = Box::pin(pusher.send_async(count.to_string()));
    assert!(cancelled.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(
        poll_once(pusher.send_async("cancelled")).is_pending() && kept.as_mut().poll(context).is_pending()
    );
    assert_eq!(wakes.0.load(Ordering::SeqCst), 0);

    let mut taken = Batch::new();
    source.poll(Turn::new(Now::default(), &mut taken, &mut Changes::default())).unwrap();
    drop(cancelled);
    assert_eq!((wakes.0.load(Ordering::SeqCst), verdicts.try_recv()), (1, Ok(Verdict::Failed)));
    assert_eq!(kept.as_mut().poll(context), Poll::Ready(Ok(())));
    Pipeline::builder(dir.path()).source(source).spawn().unwrap().shutdown().unwrap();
    assert_eq!([numbers_in(&taken), stored(&dir)].concat(), upto(count + 1));
}

#[test]
fn tasks_that_wait_hear_that_the_source_has_gone() {
    under_each_executor(|| async {
        let (source, pusher) = push();
        let mut flush = Box::pin(pusher.flush_async());
        assert!(poll_once(&mut flush).is_pending());
        fill(&pusher);
        let (results, ()) = join(join(flush, pusher.send_async("late")), async { drop(source) }).await;
        assert_eq!(results, (Err(PushError::Closed), Err(PushError::Closed)));
    });
}

#[test]
fn a_receive_that_is_cancelled_at_every_wait_misses_nothing() {
    let (dir, (source, pusher)) = (tempdir().unwrap(), push());
    let mut pull = Pipeline::builder(dir.path()).source(source).pull(Mode::Follow).unwrap();
    for number in 0..3 {
        assert!(poll_once(pull.recv_async()).is_pending());
        pusher.send(number.to_string()).and_then(|()| pusher.flush()).unwrap();
        eventually(|| match poll_once(pull.recv_async()) {
            Poll::Ready(dropped) => numbers_in(&dropped.unwrap()) == [number],
            Poll::Pending => false,
        });
        let again = pollster::block_on(pull.recv_async()).unwrap();
        assert_eq!(numbers_in(&again), [number]);
        again.ack();
    }
    pull.pipeline().stopper().stop();
    assert!(pollster::block_on(pull.next()).is_none());
}

#[test]
fn a_blocked_stream_says_so_once_and_then_waits_for_the_acknowledgement() {
    under_each_executor(|| async {
        let dir = tempdir().unwrap();
        let builder = Pipeline::builder(dir.path()).source(numbers(1 << 40)).memory_limit_bytes(16 << 10);
        let mut pull = builder.pull(Mode::Follow).unwrap();
        let oldest = pull.recv_async().await.unwrap();
        let refusal = loop {
            match pull.next().await.unwrap() {
                Ok(delivery) => delivery.ack(),
                Err(error) => break error,
            }
        };
        assert_eq!(refusal.cause().downcast_ref(), Some(&PullError::Blocked));
        let (next, ()) = join(pull.next(), async { oldest.ack() }).await;
        assert!(next.unwrap().is_ok());
    });
}

#[test]
fn deliveries_that_outlive_their_stream_are_still_committed() {
    under_each_executor(|| async {
        let dir = tempdir().unwrap();
        let pull = |end| Pipeline::builder(dir.path()).source(numbers(end)).pull(Mode::ToEnd).unwrap();
        // Like `for_each_concurrent`, this drops the stream before the work on its items is done.
        let held: Vec<_> = pull(30).collect().await;
        held.into_iter().for_each(|delivery| delivery.unwrap().ack());

        let mut second = pull(50);
        let (first, held) = (second.next().await.unwrap().unwrap(), second.next().await);
        assert_eq!(numbers_in(&first)[0], 30);
        first.ack();
        assert_eq!(second.finish_async().await.unwrap().events, 10);
        assert_eq!(numbers_in(&pull(50).recv().unwrap())[0], 40, "{held:?} must not keep the folder locked");
    });
}

#[test]
fn a_stream_ends_with_the_pipelines_failure() {
    under_each_executor(|| async {
        let dir = tempdir().unwrap();
        let source = Scripted(|_: Turn<'_>| Err(Fault::new(FaultKind::Fatal, "no such table")));
        let mut pull = Pipeline::builder(dir.path()).source(source).pull(Mode::Follow).unwrap();
        assert_eq!(pull.next().await.unwrap().unwrap_err().to_string(), "scripted: no such table");
        assert!(pull.next().await.is_none());
        assert_eq!(pull.finish_async().await.unwrap_err().to_string(), "scripted: no such table");
    });
}

#[test]
fn a_shutdown_gives_up_on_a_sink_that_never_returns() {
    under_each_executor(|| async {
        let dir = tempdir().unwrap();
        let (pipeline, _release) =
            stuck(Pipeline::builder(dir.path()).shutdown_timeout(Duration::from_millis(20)));
        let error = pipeline.shutdown_async().await.unwrap_err();
        assert!(error.to_string().starts_with("sink: did not stop within"), "{error}");
    });
}

#[test]
fn a_cancelled_wait_does_not_block_and_the_pipeline_still_commits_and_ends() {
    for is_polled in [false, true] {
        let dir = tempdir().unwrap();
        let (pipeline, release) = stuck(Pipeline::builder(dir.path()).shutdown_timeout(Duration::MAX));
        let notices = pipeline.notices();
        let ending: Pin<Box<dyn Future<Output = _>>> =
            if is_polled { Box::pin(pipeline.shutdown_async()) } else { Box::pin(pipeline.wait_async()) };
        if is_polled {
            assert!(poll_once(ending).is_pending());
        } else {
            drop(ending);
        }
        drop(release);
        notices.for_each(drop);
        let again = Pipeline::builder(dir.path()).source(numbers(20)).sink(sink::from_fn(|_| Ok(())));
        assert_eq!(pollster::block_on(again.spawn_to_end().unwrap().wait_async()).unwrap().events, 10);
    }
}
