//! A rule that is a closure.

mod apply;
mod editor;

use std::fmt;
use std::sync::Arc;

use fishweir_event::{Batch, Event, catch_panic};

use crate::{RuleCounts, RuleIdentity};
use apply::Applier;
pub use editor::EventEditor;
use editor::{Lengths, Recording};

/// A recording that has grown past this is freed after its batch, and not kept for the next.
const KEPT_BYTES: usize = 4 << 20;

type Closure = dyn Fn(Event<'_>, &mut EventEditor<'_>) + Send + Sync;

/// A closure that changes, drops or emits events, and is counted as a rule is. Clones share the closure.
///
/// ```
/// use fishweir_event::{Batch, Timestamp};
/// use fishweir_rules::{RuleCounts, Transform};
///
/// let mut split = Transform::new("split", |event, editor| {
///     event.text().split(';').for_each(|part| _ = editor.emit(part));
///     editor.drop_event();
/// });
/// let (mut batch, mut counts) = (Batch::new(), RuleCounts::default());
/// batch.push(0, Timestamp::now(), b"one;two");
/// split.apply(&mut batch, &mut counts, |_, reason| Err(reason))?;
///
/// assert_eq!(batch.events().map(|event| event.text()).collect::<Vec<_>>(), ["one", "two"]);
/// assert_eq!((counts.emitted, counts.dropped), (2, 1));
/// # Ok::<(), String>(())
/// ```
pub struct Transform {
    name: Arc<str>,
    closure: Arc<Closure>,
    recording: Recording,
    applier: Applier,
}

impl Transform {
    /// The saved counts, and the ids of emitted events, go with `name`. So it must be the same in every run, and
    /// differ from that of any other transform that the events pass.
    pub fn new(
        name: &str,
        closure: impl Fn(Event<'_>, &mut EventEditor<'_>) + Send + Sync + 'static,
    ) -> Self {
        let (recording, applier) = Default::default();
        Self { name: name.into(), closure: Arc::new(closure), recording, applier }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it is known in saved counts and reports.
    pub fn identity(&self) -> RuleIdentity {
        RuleIdentity { id: self.name.to_string(), actions: vec!["transform"] }
    }

    /// Calls the closure with each event in order, carries out what it asks for, and adds to `counts`.
    ///
    /// If the closure panics, or would make the batch larger than 1 GiB, `on_failure` gets the event and the reason.
    /// If that returns `Ok`, it has taken the event: the event is removed from the batch, and not counted.
    ///
    /// # Errors
    ///
    /// The first error of `on_failure`. The batch and the counts are then as they were.
    pub fn apply<E>(
        &mut self,
        batch: &mut Batch,
        counts: &mut RuleCounts,
        mut on_failure: impl FnMut(Event<'_>, String) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { name, closure, recording, applier } = self;
        recording.truncate(Lengths::default());
        recording.batch_bytes = batch.buffer().len();
        let (mut failed, mut matched) = (Vec::new(), 0);
        for (origin, event) in batch.events().enumerate() {
            let before = recording.lengths();
            let outcome =
                catch_panic(|| closure(event, &mut EventEditor { recording, origin, emitted: None }));
            let too_large = || recording.is_too_large.then(|| "made its batch larger than 1 GiB".to_owned());
            if let Some(cause) = outcome.err().or_else(too_large) {
                recording.truncate(before);
                on_failure(event, format!("the transform {name:?} {cause}"))?;
                failed.push(origin);
            }
            matched += u64::from(recording.lengths() != before);
        }
        counts.matched += matched;
        if matched > 0 || !failed.is_empty() {
            applier.apply(name, recording, (batch, &failed), counts);
        }
        if recording.memory_bytes() > KEPT_BYTES {
            (*recording, *applier) = Default::default();
        }
        Ok(())
    }
}

impl Clone for Transform {
    fn clone(&self) -> Self {
        let (recording, applier) = Default::default();
        Self { name: self.name.clone(), closure: self.closure.clone(), recording, applier }
    }
}

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transform").field(&self.name).finish()
    }
}
