//! The rules and routes of one seed, and a model of them that says which events each destination must have.

use std::collections::{BTreeMap, BTreeSet};

use fishweir_conditions::Selector;
use fishweir_engine::Builder;
use fishweir_event::source::Start;
use fishweir_event::{Batch, Changes};
use fishweir_rules::{Rule, RuleSet, SetValue};
use fishweir_store::{Ledger, StoreSink};

use crate::env::Env;
use crate::oracle::{PUSHED, ensure, show};
use crate::run::Failure;
use crate::scenario::Scenario;

/// The key of a cursor that commits, with the file source's own, how many of its events have been read.
const READ_KEY: &str = "simulation:read";

/// What one destination takes in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Takes {
    Everything,
    Even,
    Low,
    /// What a rule has given another index.
    Marked,
    /// By a label.
    Pushed,
    /// By the name of the source.
    Files,
    Otherwise,
    /// It is left out of the run.
    Nothing,
}

/// One for each destination.
type Routes = Vec<Takes>;

/// The last digit of the event's number, which only filler follows.
fn last_digit(text: &[u8]) -> Option<u8> {
    text.iter().rev().find(|byte| **byte != b'x').filter(|byte| byte.is_ascii_digit()).map(|byte| byte - b'0')
}

fn pushed_number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text.strip_prefix(PUSHED.as_bytes())?).ok()?.parse().ok()
}

pub(crate) struct Routing {
    /// Its own generator, so that a seed without routes runs as it would if there were none.
    env: Env,
    scenario: Scenario,
    names: Vec<String>,
    has_rules: bool,
    change_odds: u32,
    /// Those of each run so far.
    runs: Vec<Routes>,
    /// The file source's events, each with the run that read it. A start forgets those that were not committed.
    read: Vec<(Vec<u8>, usize)>,
    /// The run that each pushed event was sent to.
    pushed: BTreeMap<u64, usize>,
}

impl Routing {
    pub(crate) fn new(scenario: Scenario, seed: u64) -> Self {
        let mut env = Env::new(seed.rotate_left(32) ^ 0x5eed, false);
        let files = scenario.outputs.iter().map(|path| format!("file:{path}"));
        let names = files.chain(scenario.keeps_events.then(|| StoreSink::NAME.to_owned())).collect();
        let (has_rules, change_odds) = (env.rng.bool(), env.pick(&[0, 1, 3]));
        let (runs, read, pushed) = Default::default();
        Self { env, scenario, names, has_rules, change_odds, runs, read, pushed }
    }

    /// Chooses the routes of the next run. Returns them for the trace, and the outputs that are left out.
    pub(crate) fn start_run(&mut self, may_leave_out: bool) -> (String, Vec<String>) {
        use Takes::{Even, Everything, Files, Low, Marked, Otherwise, Pushed};
        let mut routes = self.runs.last().cloned().unwrap_or_else(|| vec![Takes::Nothing; self.names.len()]);
        for (index, takes) in routes.iter_mut().enumerate() {
            if *takes == Takes::Nothing || self.env.one_in(self.change_odds) {
                *takes = self
                    .env
                    .pick(&[Everything, Even, Even, Low, Low, Marked, Pushed, Files, Otherwise, Otherwise]);
            }
            if may_leave_out
                && (1..self.scenario.outputs.len()).contains(&index)
                && self.env.one_in(self.change_odds * 3)
            {
                *takes = Takes::Nothing;
            }
        }
        let left_out = self.names.iter().zip(&routes).filter(|(_, takes)| **takes == Takes::Nothing);
        let described =
            (format!("{routes:?}, rules: {}", self.has_rules), left_out.map(|it| it.0.clone()).collect());
        self.runs.push(routes);
        described
    }

    /// Gives `builder` this run's rules and routes. `inputs` are those of the file source.
    pub(crate) fn apply(&self, mut builder: Builder, inputs: &[String]) -> Result<Builder, Failure> {
        if self.has_rules {
            let set = [("index".to_owned(), SetValue::Template("marked".parse()?))].into();
            builder = builder.rules(RuleSet::new(&[
                Rule { condition: Some("message regexp '7x*$'".parse()?), drop: true, ..Rule::default() },
                Rule { condition: Some("message regexp '[3-8]x*$'".parse()?), set, ..Rule::default() },
            ])?);
        }
        for (name, takes) in self.names.iter().zip(self.runs.last().into_iter().flatten()) {
            let only = |condition: &str| {
                condition.parse().map(|it| Selector { sources: Vec::new(), condition: Some(it) })
            };
            builder = match takes {
                Takes::Everything | Takes::Nothing => builder,
                Takes::Even => builder.route(name, only("message regexp '[02468]x*$'")?),
                Takes::Low => builder.route(name, only("message regexp '[0-3]x*$'")?),
                Takes::Marked => builder.route(name, only("index = 'marked'")?),
                Takes::Pushed => builder.route(name, only("source = 'push'")?),
                Takes::Files => builder.route(name, Selector { sources: inputs.to_vec(), condition: None }),
                Takes::Otherwise => builder.route_otherwise(name),
            };
        }
        Ok(builder)
    }

    pub(crate) fn note_opening(&mut self, start: &mut Start) {
        let saved =
            start.cursors.iter().position(|(key, _)| key == READ_KEY).map(|at| start.cursors.remove(at).1);
        self.read.truncate(saved.and_then(|bytes| bytes.try_into().ok()).map_or(0, usize::from_le_bytes));
    }

    pub(crate) fn note_read(&mut self, batch: &Batch, changes: &mut Changes) {
        if !batch.is_empty() {
            self.read.extend(batch.events().map(|event| (event.bytes().to_vec(), self.runs.len() - 1)));
            changes.cursors.push((READ_KEY.to_owned(), Some(self.read.len().to_le_bytes().to_vec())));
        }
    }

    pub(crate) fn note_pushed(&mut self, number: u64) {
        self.pushed.insert(number, self.runs.len() - 1);
    }

    /// What the file source has committed, as a destination that takes everything would have it.
    pub(crate) fn read_text(&self) -> Vec<u8> {
        self.read.iter().flat_map(|(text, _)| [text.as_slice(), b"\n"]).collect::<Vec<_>>().concat()
    }

    /// Whether each destination must get `text`, or `None` if a rule drops it.
    fn destinations_of(&self, text: &[u8], run: usize) -> Option<Vec<bool>> {
        let (digit, is_pushed) = (last_digit(text), pushed_number(text).is_some());
        let picks = |takes: &Takes| match takes {
            Takes::Even => digit.is_some_and(|digit| digit % 2 == 0),
            Takes::Low => matches!(digit, Some(0..=3)),
            Takes::Marked => self.has_rules && matches!(digit, Some(3..=8)),
            Takes::Pushed => is_pushed,
            Takes::Files => !is_pushed,
            Takes::Everything | Takes::Otherwise | Takes::Nothing => false,
        };
        let is_left = !self.runs[run].iter().any(picks);
        let takes =
            |it: &Takes| picks(it) || *it == Takes::Everything || (*it == Takes::Otherwise && is_left);
        (!self.has_rules || digit != Some(7)).then(|| self.runs[run].iter().map(takes).collect())
    }

    /// Checks the ledger, and the `texts` of the outputs and then of the store.
    pub(crate) fn check(
        &self,
        texts: &[Vec<u8>],
        ledger: &Ledger,
        acknowledged: &BTreeSet<u64>,
    ) -> Result<(), Failure> {
        let totals = ledger.totals();
        let lines_of =
            |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n').map(|line| &line[..line.len() - 1]);
        // A pushed event is known to be committed once its sender or a destination says so.
        let mut pushed = acknowledged.clone();
        pushed.extend(texts.iter().flat_map(|text| lines_of(text)).filter_map(pushed_number));
        let pushed = pushed
            .iter()
            .filter_map(|it| Some((format!("{PUSHED}{it}").into_bytes(), *self.pushed.get(it)?)));
        let known: Vec<_> = self.read.iter().cloned().chain(pushed).collect();
        let fates: Vec<_> = known.iter().map(|(text, run)| self.destinations_of(text, *run)).collect();
        let wrong = || format!("the ledger is wrong for {} routed events: {ledger:?}", known.len());
        for (index, (name, text)) in self.names.iter().zip(texts).enumerate() {
            let own = known.iter().zip(&fates).filter(|(_, fate)| fate.as_ref().is_some_and(|it| it[index]));
            let own: Vec<_> = own.map(|((text, _), _)| text).collect();
            let mut expected = own.iter().flat_map(|text| text.split(|byte| *byte == b'\n'));
            let (from_push, from_files): (Vec<_>, Vec<_>) =
                lines_of(text).partition(|it| pushed_number(it).is_some());
            for line in from_files.iter().chain(&from_push) {
                let is_next = if totals.dropped > 0 {
                    expected.any(|it| it == *line)
                } else {
                    expected.next() == Some(line)
                };
                ensure(is_next, || format!("{name} has a line out of turn, or not its own: {}", show(line)))?;
            }
            let counts = ledger.destinations.get(name).copied().unwrap_or_default();
            if totals.dropped == 0 {
                ensure(expected.next().is_none(), || {
                    format!("{name} lacks some of its {} events", own.len())
                })?;
                ensure((counts.delivered, counts.dropped) == (own.len() as u64, 0), wrong)?;
            }
            let lines = (from_files.len() + from_push.len()) as u64;
            ensure(counts.accepted == counts.delivered + counts.dropped, wrong)?;
            ensure(self.scenario.is_multiline || counts.delivered == lines, wrong)?;
        }
        let filtered = fates.iter().filter(|fate| fate.is_none()).count() as u64;
        let unrouted = fates.iter().flatten().filter(|it| !it.contains(&true)).count() as u64;
        let delivered = known.len() as u64 - filtered - unrouted;
        let most_dropped = ledger.destinations.values().map(|counts| counts.dropped).max().unwrap_or(0);
        let all_dropped: u64 = ledger.destinations.values().map(|counts| counts.dropped).sum();
        let is_right = if totals.dropped > 0 || all_dropped > 0 {
            self.scenario.limits.may_drop()
                && ledger.overall.dropped <= all_dropped
                && ledger.overall.dropped >= most_dropped.min(1)
        } else {
            totals.delivered == delivered && totals.filtered >= filtered && totals.unrouted >= unrouted
        };
        let is_whole = totals.read == totals.delivered + totals.dropped + totals.filtered + totals.unrouted;
        let is_all_known = totals.read == known.len() as u64 || self.scenario.has_push;
        ensure(is_right && is_whole && is_all_known, wrong)
    }
}
