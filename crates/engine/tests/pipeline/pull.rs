//! The embedder takes batches and acknowledges them.

use std::time::Duration;

use fishweir_engine::{Pipeline, Pull, PullError};
use fishweir_event::source::Mode;
use tempfile::{TempDir, tempdir};

use crate::fakes::{numbers, numbers_in, upto};

fn pull(dir: &TempDir, end: u64) -> Pull {
    Pipeline::builder(dir.path()).source(numbers(end)).pull(Mode::ToEnd).unwrap()
}

#[test]
fn only_the_acknowledged_prefix_is_committed() {
    let dir = tempdir().unwrap();
    let mut first = pull(&dir, 40);
    let [a, b, _held, d] = [(); 4].map(|()| first.recv().unwrap());
    [d, b, a].into_iter().for_each(|delivery| delivery.ack());
    assert_eq!(first.finish().unwrap().events, 20);
    assert_eq!(numbers_in(&pull(&dir, 40).recv().unwrap())[0], 20);
}

#[test]
fn a_batch_dropped_without_a_verdict_is_offered_again_even_after_the_end() {
    let dir = tempdir().unwrap();
    let mut pull = pull(&dir, 20);
    let first = pull.recv().unwrap();
    pull.recv().unwrap().ack();
    assert_eq!(pull.recv().err(), Some(PullError::Ended));
    drop(first);
    let again = pull.recv().unwrap();
    assert_eq!(numbers_in(&again), upto(10));
    again.ack();
    assert_eq!(pull.finish().unwrap().events, 20);
}

#[test]
fn a_consumer_may_hold_far_more_than_the_memory_limit() {
    let (dir, mut source) = (tempdir().unwrap(), numbers(500));
    source.width = 10_000;
    let builder = Pipeline::builder(dir.path()).source(source).memory_limit_bytes(256 << 10);
    let mut pull = builder.pull(Mode::ToEnd).unwrap();
    let held: Vec<_> = std::iter::from_fn(|| pull.recv().ok()).collect();
    assert_eq!(held.iter().flat_map(|batch| numbers_in(batch)).collect::<Vec<_>>(), upto(500));
    std::thread::spawn(|| held.into_iter().rev().for_each(|delivery| delivery.ack())).join().unwrap();
    assert_eq!(pull.finish().unwrap().events, 500);
}

#[test]
fn a_consumer_that_never_acknowledges_its_oldest_batch_is_told_and_not_left_waiting() {
    let dir = tempdir().unwrap();
    let builder = Pipeline::builder(dir.path()).source(numbers(1 << 40)).memory_limit_bytes(16 << 10);
    let mut pull = builder.pull(Mode::Follow).unwrap();
    let oldest = pull.recv().unwrap();
    let refusal = std::iter::repeat_with(|| pull.recv().map(|delivery| delivery.ack())).find_map(Result::err);
    assert_eq!(refusal, Some(PullError::Blocked));
    oldest.ack();
    assert!(pull.recv().is_ok());
}

#[test]
fn a_quiet_source_times_out_and_a_stop_ends_the_wait() {
    let dir = tempdir().unwrap();
    let mut pull = Pipeline::builder(dir.path()).source(numbers(0)).pull(Mode::Follow).unwrap();
    assert_eq!(pull.recv_timeout(Duration::from_millis(1)).err(), Some(PullError::Timeout));
    pull.pipeline().stopper().stop();
    assert_eq!(pull.recv().err(), Some(PullError::Ended));
}
