//! A dry run, which shows what would become of the first events of each input.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use fishweir_event::sink::Setup;
use fishweir_event::source::{Allowance, Flow, Mode, Start, Turn};
use fishweir_event::{Batch, Changes, Event, Notice, NoticeKind, Now, Sink, Source};
use fishweir_rules::RuleCounts;
use fishweir_store::StoreSink;

use super::Builder;
use super::assembly::Plan;
use crate::error::Error;

/// Bounds the search in an input whose events are all dropped as they are decoded.
const READ_LIMIT_BYTES: u64 = 64 << 20;

/// The first events of one [input](Source::inputs).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct InputPreview {
    /// The input's name.
    pub name: String,
    /// Whether it was left unread, because its source [cannot be previewed](Source::can_preview).
    pub is_skipped: bool,
    /// The events, in order, each followed by those that transforms emitted from it.
    pub events: Vec<PreviewedEvent>,
    /// How many more the source itself dropped meanwhile.
    pub filtered: u64,
    /// What the source had to say. One that could not be read has a notice of [`NoticeKind::Failed`].
    pub notices: Vec<Notice>,
}

/// One event, and what would become of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct PreviewedEvent {
    /// Holds only the event: as it would be delivered, or if it would be dropped, as it was just before that.
    pub batch: Batch,
    /// The index of each rule and transform that matched it, or the event that it was emitted from.
    pub rules: Vec<usize>,
    /// Where it would go.
    pub outcome: Outcome,
}

/// What a pipeline would do with an event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It would go to these, of which there is at least one.
    Delivered(Vec<Placement>),
    /// The rule at this index would drop it. The transforms are numbered after the rules.
    DroppedByRule(usize),
    /// No destination would take it.
    Unrouted,
}

/// A destination that would get an event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The destination's name.
    pub destination: String,
    /// The [file or topic](fishweir_event::Sink::target_of) that its template gives for the event.
    pub target: Option<String>,
}

impl Builder {
    /// Reads up to `limit` events of each input, as a first run would, and says what would become of them.
    ///
    /// It uses no state folder, opens no sink and sends no acknowledgement, so a pipeline may be running. It opens
    /// only the sources that [allow it](Source::can_preview). The safeguards do not apply. It waits for a source that
    /// cannot be read again, such as standard input, until that has enough or ends. Any other gets
    /// [a few seconds](Self::give_up_after).
    ///
    /// # Errors
    ///
    /// If the settings are wrong, or a source cannot be opened.
    pub fn preview(mut self, limit: usize) -> Result<Vec<InputPreview>, Error> {
        self.check(Mode::Follow)?;
        let mut inputs = Vec::new();
        for source in std::mem::take(&mut self.plan.sources) {
            let names = source.inputs();
            inputs.extend(self.preview_source(source, names, limit)?);
        }
        Ok(inputs)
    }

    /// Like [`preview`](Self::preview), but reads only `sample`, and treats its events as those of `input`.
    ///
    /// # Errors
    ///
    /// As for `preview`, or if there is no such input.
    pub fn preview_sample(
        mut self,
        input: &str,
        sample: Box<dyn Source>,
        limit: usize,
    ) -> Result<InputPreview, Error> {
        self.check(Mode::Follow)?;
        if !self.input_names().any(|name| name == input) {
            return Err(Error::config(input, "no input has this name"));
        }
        Ok(self.preview_source(sample, vec![input.to_owned()], limit)?.pop().unwrap_or_default())
    }

    /// The names of the [inputs](Source::inputs) of the sources that have been added, in order.
    pub fn input_names(&self) -> impl Iterator<Item = String> {
        self.plan.sources.iter().flat_map(|source| source.inputs())
    }

    fn preview_source(
        &mut self,
        mut source: Box<dyn Source>,
        names: Vec<String>,
        limit: usize,
    ) -> Result<Vec<InputPreview>, Error> {
        let is_skipped = !source.can_preview();
        let mut inputs: Vec<_> = names
            .into_iter()
            .map(|name| InputPreview { name, is_skipped, ..InputPreview::default() })
            .collect();
        if is_skipped {
            return Ok(inputs);
        }
        let mut start = Start::new(Mode::ToEnd, Waker::from(Arc::new(Unpark(thread::current()))));
        self.exclude_outputs(&mut start);
        source.open(start).map_err(|fault| Error::from_fault(source.name(), fault))?;
        for (index, input) in inputs.iter_mut().enumerate() {
            self.plan.preview_input(&mut *source, index, input, limit);
        }
        Ok(inputs)
    }

    /// A run never reads what it writes.
    fn exclude_outputs(&mut self, start: &mut Start) {
        start.own_paths.extend(std::path::absolute(&self.state_dir));
        for sink in self.plan.destinations.iter_mut().filter_map(|destination| destination.sink.as_mut()) {
            let setup = Setup::of(&mut **sink, 0);
            start.own_paths.extend(setup.output_paths);
            start.own_files.extend(setup.output_files);
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Plan {
    fn preview_input(
        &mut self,
        source: &mut dyn Source,
        index: usize,
        input: &mut InputPreview,
        limit: usize,
    ) {
        let (mut batch, mut read_bytes, mut last_read) = (Batch::new(), 0, Now::system().monotonic);
        while input.events.len() < limit && read_bytes < READ_LIMIT_BYTES {
            let (now, mut changes) = (Now::system(), Changes::default());
            batch.clear();
            batch.set_received(now.wall);
            let mut turn = Turn::new(now, &mut batch, &mut changes);
            let wanted = limit - input.events.len();
            (turn.input, turn.allowance.events) = (index, wanted.min(Allowance::FULL.events));
            let flow = source.poll(turn);
            for event in batch.events().take(wanted) {
                if let Err(reason) = self.trace(input, alone(event)) {
                    return input.notices.push(Notice::new(NoticeKind::Failed, &input.name, reason));
                }
            }
            input.notices.append(&mut changes.notices);
            input.filtered += changes.filtered;
            read_bytes += changes.read_bytes;
            if changes.read_bytes > 0 || !batch.is_empty() {
                last_read = now.monotonic;
            }
            let patience = match source.is_replayable() {
                true => self.settings.give_up_after.saturating_sub(now.monotonic.saturating_sub(last_read)),
                false => Duration::MAX,
            };
            // An input may not end until the source's others have, and those are not read to their ends. A backlog
            // of nothing says little before the source has found anything.
            let has_backlog = |other| source.backlog_bytes(other).is_some_and(|bytes| bytes > 0);
            let has_looked = index > 0 || read_bytes > 0 || (0..source.inputs().len()).any(has_backlog);
            let is_read = has_looked && source.backlog_bytes(index) == Some(0);
            match flow {
                Ok(_) if patience.is_zero() || input.events.len() >= limit => break,
                Ok(Flow::More) => {}
                Ok(Flow::Idle(delay)) if !is_read => thread::park_timeout(delay.min(patience)),
                Ok(Flow::Idle(_) | Flow::Done) => break,
                Err(fault) => return input.notices.push(Notice::new(NoticeKind::Failed, &input.name, fault)),
            }
        }
    }

    /// Takes a batch of one event through the rules, the transforms and the routes, and adds the result to `input`.
    fn trace(&mut self, input: &mut InputPreview, mut batch: Batch) -> Result<(), String> {
        let mut counts = Vec::new();
        if let Some(rules) = &mut self.rules {
            rules.trace(&input.name, &mut batch, &mut counts);
        }
        let rules = (0..counts.len()).filter(|&index| counts[index].matched > 0).collect();
        let dropped_by = counts.iter().position(|counts| counts.dropped > 0);
        // Until its route is known, an event that is not dropped counts as unrouted.
        let outcome = dropped_by.map_or(Outcome::Unrouted, Outcome::DroppedByRule);
        let mut events = vec![PreviewedEvent { batch, rules, outcome }];
        for (index, transform) in (counts.len()..).zip(&mut self.transforms) {
            for mut event in std::mem::take(&mut events) {
                if event.outcome != Outcome::Unrouted {
                    events.push(event);
                    continue;
                }
                let (mut batch, mut counts) = (event.batch.clone(), RuleCounts::default());
                transform.apply(&mut batch, &mut counts, |_, reason| Err(reason))?;
                event.rules.extend((counts.matched > 0).then_some(index));
                let rules = event.rules.clone();
                let first_id = |batch: &Batch| batch.events().next().map(|first| first.id());
                if first_id(&batch) != first_id(&event.batch) {
                    events.push(PreviewedEvent { outcome: Outcome::DroppedByRule(index), ..event });
                }
                let left = |it| PreviewedEvent {
                    batch: alone(it),
                    rules: rules.clone(),
                    outcome: Outcome::Unrouted,
                };
                events.extend(batch.events().map(left));
            }
        }
        for event in events.iter_mut().filter(|event| event.outcome == Outcome::Unrouted) {
            let placements = self.placements(&input.name, &event.batch);
            if !placements.is_empty() {
                event.outcome = Outcome::Delivered(placements);
            }
        }
        input.events.append(&mut events);
        Ok(())
    }

    /// Where the one event of `batch` goes.
    fn placements(&self, input: &str, batch: &Batch) -> Vec<Placement> {
        let sinks = self.destinations.iter().map(|it| (it.name.clone(), it.sink.as_deref()));
        let store = self.keeps_events.then(|| (StoreSink::NAME.to_owned(), None));
        let (names, sinks): (Vec<_>, Vec<_>) = store.into_iter().chain(sinks).unzip();
        let taken = self.routes.select(&names, input, batch);
        let chosen = names.into_iter().zip(sinks).zip(taken).filter(|(_, taken)| taken.contains(&true));
        let target = |sink: Option<&dyn Sink>| sink?.target_of(&batch.events().next()?);
        chosen.map(|((destination, sink), _)| Placement { destination, target: target(sink) }).collect()
    }
}

fn alone(event: Event<'_>) -> Batch {
    let mut batch = Batch::new();
    batch.set_received(event.received());
    batch.push_event(event);
    batch
}
