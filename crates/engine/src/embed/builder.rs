//! The builder, which describes a pipeline and checks the description.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_conditions::{Condition, Selector};
use fishweir_entities::{Searcher, TenantSettings};
use fishweir_event::disk::{Disk, LocalDisk};
use fishweir_event::source::Mode;
use fishweir_event::threads::Owner;
use fishweir_event::{Edit, Event, Now, Sink, Source, ThreadPool, catch_panic};
use fishweir_governor::{CollectorSettings, GovernorSettings, QueueSettings, Retention, TransferSettings};
use fishweir_rules::{EventEditor, RuleSet, Transform};
use fishweir_store::{Ledger, MemoryState, Segments, StateWriter, StoreSink};

use super::assembly::{Destination, Plan, invalid};
use super::pull::ConsumerEnd;
use super::push::loops::Waiting;
use super::{Pipeline, Pull};
use crate::alerts::{AlertFilter, AlertHook, AlertPlan, FeedHook, FeedsOnly, FiringHook, Topic};
use crate::error::Error;
use crate::feeds::FeedPlan;
use crate::report::Report;
use crate::routes::Routes;
use crate::rule_ledger::identities;
use crate::safeguards::Limits;
use crate::shared::Settings;

/// With the buffers of sources, sinks and the database on top, this keeps a process under 48 MiB.
const MEMORY_LIMIT_BYTES: usize = 16 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
/// Container runtimes kill a process ten seconds after they ask it to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);

/// Describes a pipeline. [`Pipeline::builder`] makes one.
///
/// With no sink, events are kept in the store. Replayable sources write straight to a single sink, and to
/// each that [can skip its queue](fishweir_event::sink::Setup::can_skip_queue) while it works. In every other case
/// events are queued in the store, and each sink reads it at its own pace.
#[must_use = "a builder does nothing until it is run or spawned"]
pub struct Builder {
    pub(super) state_dir: PathBuf,
    pub(super) plan: Plan,
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("state_dir", &self.state_dir).finish_non_exhaustive()
    }
}

impl Builder {
    pub(crate) fn new(state_dir: PathBuf) -> Self {
        let settings = Settings {
            mode: Mode::ToEnd,
            commit_interval: COMMIT_INTERVAL,
            give_up_after: GIVE_UP_AFTER,
            shutdown_timeout: SHUTDOWN_TIMEOUT,
        };
        let plan = Plan {
            sources: Vec::new(),
            destinations: Vec::new(),
            keeps_events: false,
            routes: Routes::default(),
            rules: None,
            transforms: Vec::new(),
            threads: None,
            memory_limit_bytes: MEMORY_LIMIT_BYTES,
            settings,
            disk: Arc::new(LocalDisk),
            segment_bytes: None,
            memory_state: None,
            feeds: FeedPlan::default(),
            alerts: AlertPlan::default(),
            limits: Limits::default(),
            may_measure_hardware: false,
            cpu_clock: None,
        };
        Self { state_dir, plan }
    }

    /// Adds a source. One with the name of an earlier one is [merged](Source::merge) into it.
    pub fn source(self, source: impl Source) -> Self {
        self.boxed_source(Box::new(source))
    }

    /// Like [`source`](Self::source), for one whose type is chosen at run time.
    pub fn boxed_source(mut self, source: Box<dyn Source>) -> Self {
        self.plan.sources.push(source);
        self
    }

    /// Adds a destination. Each needs a [name](Sink::name) of its own, and gets every event unless it has a
    /// [route](Self::route).
    pub fn sink(self, sink: impl Sink) -> Self {
        self.boxed_sink(Box::new(sink))
    }

    /// Like [`sink`](Self::sink), for one whose type is chosen at run time.
    pub fn boxed_sink(mut self, sink: Box<dyn Sink>) -> Self {
        self.plan.destinations.push(Destination { name: sink.name().to_owned(), sink: Some(sink) });
        self
    }

    /// Like [`sink`](Self::sink), under `name` and not its own. Two closures need this.
    pub fn named_sink(mut self, name: impl Into<String>, sink: impl Sink) -> Self {
        self.plan.destinations.push(Destination { name: name.into(), sink: Some(Box::new(sink)) });
        self
    }

    /// Adds a destination that gets only the events which match `condition`, as with [`route`](Self::route).
    pub fn sink_where(self, sink: impl Sink, condition: Condition) -> Self {
        self.route(sink.name(), condition.into()).sink(sink)
    }

    /// Adds a destination that gets only the events for which `predicate` is true, as with
    /// [`route_if`](Self::route_if).
    pub fn sink_if(
        self,
        sink: impl Sink,
        predicate: impl Fn(Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.route_if(sink.name(), predicate).sink(sink)
    }

    /// The names of the sinks that have been added, in order.
    pub fn sink_names(&self) -> impl Iterator<Item = &str> {
        self.plan.destinations.iter().map(|destination| destination.name.as_str())
    }

    /// Makes the store a destination beside the sinks, so that events stay in it once they have them.
    pub fn store(mut self) -> Self {
        self.plan.keeps_events = true;
        self
    }

    /// Gives `destination` only the events that `selector` picks, in place of any earlier route of its. The name
    /// is a sink's, `store` or `pull`. The pipeline does not start if there is no such destination or source.
    ///
    /// An event is routed once, as it is read, after the rules and transforms. So a new route changes nothing that
    /// is already queued. An event that no destination takes counts as [unrouted](Report::unrouted).
    pub fn route(mut self, destination: impl Into<String>, selector: Selector) -> Self {
        self.plan.routes.set(destination.into(), selector);
        self
    }

    /// Like [`route`](Self::route), for the events for which `predicate` is true. It runs on the sources' threads,
    /// and a panic in it is handled as in a [transform](Self::transform).
    pub fn route_if(
        mut self,
        destination: impl Into<String>,
        predicate: impl Fn(Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.plan.routes.set_predicate(destination.into(), predicate);
        self
    }

    /// Like [`route`](Self::route), for the events that no destination with a condition, predicate or sources takes.
    pub fn route_otherwise(mut self, destination: impl Into<String>) -> Self {
        self.plan.routes.set_otherwise(destination.into());
        self
    }

    /// Applies `rules` to the events of every source before they reach a disk or a sink: after the source's own
    /// decoding, and before any [transform](Self::transform). They replace any earlier rules. What they drop
    /// counts as filtered, and [`Pipeline::status`] has the counts of each.
    ///
    /// The pipeline does not start if a rule's `sources` has a name that is no [input](Source::inputs).
    pub fn rules(mut self, rules: RuleSet) -> Self {
        self.plan.rules = Some(rules).filter(|rules| !rules.is_empty());
        self
    }

    /// Lets `closure` change, drop or add to each event before it reaches a disk or a sink, after the rules and any
    /// earlier transform. It runs on each source's own thread, with that source's events in order.
    ///
    /// [`Pipeline::status`] counts it as a rule called `name`. The ids of the events that it
    /// [emits](EventEditor::emit) depend on `name`, so keep it the same from run to run. The pipeline does not start
    /// if a rule or another transform has it.
    ///
    /// If the closure panics, a [replayable](Source::is_replayable) source ends with an error, and its next run
    /// reads the event again. For any other source the event goes to a dead-letter file, and the source goes on.
    pub fn transform(
        mut self,
        name: &str,
        closure: impl Fn(Event<'_>, &mut EventEditor<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.plan.transforms.push(Transform::new(name, closure));
        self
    }

    /// A [transform](Self::transform) that keeps, drops or rewrites each event. It is called `edit`, or `edit-2` and
    /// so on.
    pub fn edit(self, edit: impl Fn(Event<'_>) -> Edit + Send + Sync + 'static) -> Self {
        let mut names =
            std::iter::once("edit".to_owned()).chain((2_u32..).map(|copy| format!("edit-{copy}")));
        let name = names.find(|name| self.plan.transforms.iter().all(|it| it.name() != name));
        self.transform(&name.unwrap_or_default(), move |event, editor| match edit(event) {
            Edit::Drop => editor.drop_event(),
            Edit::Replace(text) => _ = editor.set_text(text).clear_fields(),
            _ => {}
        })
    }

    /// Limits the memory that uncommitted batches hold: 16 MiB by default. Sources wait at the limit. Each
    /// may go one batch past it, so a batch of any size gets through.
    pub fn memory_limit_bytes(mut self, bytes: usize) -> Self {
        self.plan.memory_limit_bytes = bytes.max(1);
        self
    }

    /// How many threads share the parsing, rules and encoding of a large batch: by default, one for each core.
    /// They start at the first such batch. With 1, each source's own thread does all of that.
    pub fn threads(mut self, count: usize) -> Self {
        self.plan.threads = Some(ThreadPool::new(count));
        self
    }

    /// The longest that an event waits for its commit under a steady load: 1 second by default.
    ///
    /// Sinks are written without waiting for it. The commit comes at once after a quiet spell or when a sender
    /// waits for it, and within 200 ms for events that cannot be read again. Zero reads and commits each event
    /// as soon as it can, at the price of two syncs for almost every line.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.plan.settings.commit_interval = interval;
        self
    }

    /// Sets how the governor reads the processor time that the pipeline has used, since any fixed start. By default
    /// it counts the pipeline's own threads, and not those that a source or a sink starts. A program that does
    /// nothing else can give the time of its whole process.
    pub fn cpu_clock(mut self, clock: impl Fn() -> Duration + Send + 'static) -> Self {
        self.plan.cpu_clock = Some(Box::new(clock));
        self
    }

    /// Sets the EPS governor. By default it holds a flood that lasts five minutes to half of the cores, unless the
    /// pipeline runs to the end.
    pub fn governor(mut self, settings: GovernorSettings) -> Self {
        self.plan.limits.governor = settings;
        self
    }

    /// Gives the [input](Source::inputs) called `input` a hard limit or an action of its own. The pipeline
    /// does not start if there is no such input.
    pub fn limit(mut self, input: impl Into<String>, settings: CollectorSettings) -> Self {
        self.plan.limits.inputs.insert(input.into(), settings);
        self
    }

    /// Gives each input that has no [limit](Self::limit) of its own a hard limit of `rate`.
    pub fn default_limit(mut self, rate: fishweir_governor::Rate) -> Self {
        self.plan.limits.default_limit = Some(rate);
        self
    }

    /// Makes the [limit](Self::limit) of `input` apply to each value of the label or field `key` alone. The
    /// pipeline does not start if the input has no limit.
    ///
    /// If the input drops, only the keys that are over the limit lose events. If it waits, nothing is lost: files
    /// that are limited by a label wait alone, and any other source is read at the pace of its noisiest key.
    pub fn limit_by(mut self, input: impl Into<String>, key: fishweir_conditions::Name) -> Self {
        self.plan.limits.keys.insert(input.into(), key);
        self
    }

    /// Sets the event queue limit: by default sources wait once the store has 30% of its file system.
    pub fn queue(mut self, settings: QueueSettings) -> Self {
        self.plan.limits.queue = settings;
        self
    }

    /// Sets how long the store keeps events as a destination: by default until they are pruned.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.plan.limits.retention = retention;
        self
    }

    /// Sets the transfer cache limit of each destination that has none of its own.
    pub fn transfer_cache(mut self, settings: TransferSettings) -> Self {
        self.plan.limits.transfer_cache = settings;
        self
    }

    /// Sets the transfer cache limit of one destination. The pipeline does not start if there is no such
    /// destination.
    pub fn transfer_cache_of(mut self, destination: impl Into<String>, settings: TransferSettings) -> Self {
        self.plan.limits.transfer_caches.insert(destination.into(), settings);
        self
    }

    /// Adds a tenant: a named set of feeds, with its limits, rules and declared feeds. With none, the
    /// default tenant monitors every feed.
    pub fn feeds(mut self, tenant: TenantSettings) -> Self {
        self.plan.feeds.tenants.push(tenant);
        self
    }

    /// Turns the feed monitor off. The feeds that earlier runs saved stay as they are.
    pub fn without_feeds(mut self) -> Self {
        self.plan.feeds.is_off = true;
        self
    }

    /// Makes trackers and the inspector search `searcher`, in place of the local store. A search holds up
    /// checks and the end of the run, though never a commit, so it should have a deadline. If a tenant
    /// has `searches` on, the pipeline needs no source.
    pub fn feed_searcher(mut self, searcher: impl Searcher + Send + 'static) -> Self {
        self.plan.feeds.searcher = Some(Box::new(searcher));
        self
    }

    /// Keeps [handler events](fishweir_store::Feeds::handler_events) for this long: 7 days by default. Older ones
    /// are deleted at the start and then hourly, and only the last 200,000 are ever kept.
    pub fn handler_event_retention(mut self, age: Duration) -> Self {
        self.plan.feeds.handler_event_retention = Some(age);
        self
    }

    /// Adds a receiver of each change of a feed's state.
    pub fn on_feed_change(self, hook: impl FeedHook) -> Self {
        self.on_alert(AlertFilter::new().topic(Topic::Feed), FeedsOnly(hook))
    }

    /// Adds a receiver of each alert that passes `filter`, about a feed or the pipeline itself.
    pub fn on_alert(mut self, filter: AlertFilter, hook: impl AlertHook) -> Self {
        self.plan.alerts.hooks.push((filter, Box::new(hook)));
        self
    }

    /// Adds a receiver of all the alerts that are firing and pass `filter`. It gets them again each minute.
    pub fn on_firing(mut self, filter: AlertFilter, hook: impl FiringHook) -> Self {
        self.plan.alerts.firing_hooks.push((filter, Box::new(hook)));
        self
    }

    /// How long a run to the end keeps trying a source, sink or disk that fails: 5 seconds by default.
    /// A pipeline that follows never gives up.
    pub fn give_up_after(mut self, timeout: Duration) -> Self {
        self.plan.settings.give_up_after = timeout;
        self
    }

    /// The longest that stopping may take: 8 seconds by default. Reading and writing end halfway through.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.plan.settings.shutdown_timeout = timeout;
        self
    }

    /// Checks the names and limits, as starting does, without touching the disk or the network.
    ///
    /// # Errors
    ///
    /// An [`ErrorKind::Config`](crate::ErrorKind::Config) with which the pipeline would refuse to start.
    pub fn validate(&mut self) -> Result<(), Error> {
        let has_sources = !self.plan.sources.is_empty();
        let keeps_events = self.plan.keeps_events;
        let checked = self.check(Mode::Follow);
        // The caller may still add sources and sinks, so undo the defaults that `check` filled in.
        self.plan.sources.retain(|_| has_sources);
        self.plan.keeps_events = keeps_events;
        checked
    }

    /// Reads what there is now, delivers it, and returns.
    ///
    /// # Errors
    ///
    /// As for [`spawn`](Self::spawn) and [`Pipeline::wait`].
    pub fn run_to_end(self) -> Result<Report, Error> {
        self.spawn_to_end()?.wait()
    }

    /// Like [`run_to_end`](Self::run_to_end), but returns at once with a handle.
    ///
    /// # Errors
    ///
    /// As for [`spawn`](Self::spawn).
    pub fn spawn_to_end(self) -> Result<Pipeline, Error> {
        self.launch(Mode::ToEnd).map(|(pipeline, _)| pipeline)
    }

    /// Follows the sources on threads of its own, until it is stopped or they end.
    ///
    /// # Errors
    ///
    /// If the settings are wrong, the state folder is locked or damaged, or a source cannot be opened.
    pub fn spawn(self) -> Result<Pipeline, Error> {
        self.launch(Mode::Follow).map(|(pipeline, _)| pipeline)
    }

    /// Starts the pipeline with one more destination, named `pull`, from which the caller takes batches.
    ///
    /// # Errors
    ///
    /// As for [`spawn`](Self::spawn).
    pub fn pull(mut self, mode: Mode) -> Result<Pull, Error> {
        self.plan.destinations.push(Destination { name: "pull".to_owned(), sink: None });
        let (pipeline, consumer) = self.launch(mode)?;
        let consumer = consumer.ok_or_else(|| Error::failure("pull", "the destination was not started"))?;
        Ok(Pull::new(consumer, pipeline))
    }

    /// For simulations: keeps the store's segments on `disk`, and starts a new one at `segment_bytes`.
    #[doc(hidden)]
    pub fn segments_on(mut self, disk: Arc<dyn Disk>, segment_bytes: u64) -> Self {
        (self.plan.disk, self.plan.segment_bytes) = (disk, Some(segment_bytes));
        self
    }

    /// For the test kit: keeps the database in `state` and everything else on `disk`, so that there is no folder.
    #[doc(hidden)]
    pub fn in_memory(mut self, state: MemoryState, disk: Arc<dyn Disk>) -> Self {
        (self.plan.memory_state, self.plan.disk) = (Some(state), disk);
        self
    }

    pub(super) fn open_state(&self) -> Result<StateWriter, Error> {
        Ok(match &self.plan.memory_state {
            Some(state) => state.open_exclusive(&self.state_dir)?,
            None => StateWriter::open(&self.state_dir)?,
        })
    }

    fn launch(mut self, mode: Mode) -> Result<(Pipeline, Option<ConsumerEnd>), Error> {
        let started = Now::system();
        // The sources learn the owner as they are opened, and the threads inherit it.
        let owner = Owner::unique();
        let _starting = (owner.enter(), Waiting::for_start_of(owner));
        self.plan.may_measure_hardware = true;
        self.plan.threads.get_or_insert_with(ThreadPool::for_machine);
        let prepare = || {
            self.check(mode)?;
            let state = self.open_state()?;
            let state_dir = state.dir().to_owned();
            Ok((self.plan.assemble(state)?, state_dir))
        };
        let ((assembly, consumer), state_dir) = catch_panic(prepare)
            .unwrap_or_else(|message| Err(Error::failure("opening the sources", message)))?;
        Ok((Pipeline::start(assembly, state_dir, started)?, consumer))
    }

    /// Merges the sources and checks the names, before anything is made on disk.
    pub(super) fn check(&mut self, mode: Mode) -> Result<(), Error> {
        let plan = &mut self.plan;
        plan.settings.mode = mode;
        plan.keeps_events |= plan.destinations.is_empty();
        for source in std::mem::take(&mut plan.sources) {
            let Some(first) = plan.sources.iter_mut().find(|first| first.name() == source.name()) else {
                plan.sources.push(source);
                continue;
            };
            if !first.merge(source) {
                let message = "two sources have this name, cannot be merged, and would share their state; have \
                               `Source::name` of one return another name, as `Files::separate` and \
                               `Push::named` do";
                return Err(Error::config(first.name(), message));
            }
        }
        plan.feeds.check(&plan.sources)?;
        if plan.sources.is_empty() {
            let no_source = || Error::config("pipeline", "there is no source to read");
            plan.sources.push(plan.feeds.idle_source(mode).ok_or_else(no_source)?);
        }
        for (index, Destination { name, .. }) in plan.destinations.iter().enumerate() {
            if name == StoreSink::NAME
                || plan.destinations[..index].iter().any(|earlier| earlier.name == *name)
            {
                // That is the name of every closure, and of no destination in a config.
                let advice = if name == "sink" { ", as `named_sink` gives it" } else { "" };
                let message = format!("another destination has this name; each needs its own{advice}");
                return Err(Error::config(name, &message));
            }
            if name == Ledger::UNROUTED || name.starts_with(Segments::ROUTED_MARK_PREFIX) {
                return Err(Error::config(name, "this name is reserved; give the destination another"));
            }
            if name.is_empty() {
                return Err(Error::config("pipeline", "a destination has an empty name"));
            }
        }
        plan.limits.validate().map_err(invalid)?;
        let inputs: Vec<_> = plan.sources.iter().flat_map(|source| source.inputs()).collect();
        if let Some(name) = plan.limits.inputs.keys().find(|name| !inputs.contains(name)) {
            return Err(Error::config(name, &format!("has a limit, but the inputs are {inputs:?}")));
        }
        if let Some((input, message)) = plan.limits.unusable_key() {
            return Err(Error::config(input, &message));
        }
        let mut named = plan.rules.iter().flat_map(RuleSet::sources);
        if let Some(name) = named.find(|name| !inputs.iter().any(|input| input == name)) {
            return Err(Error::config(
                name,
                &format!("is in a rule's `sources`, but the sources are {inputs:?}"),
            ));
        }
        let mut ids = std::collections::HashSet::new();
        for id in identities(plan.rules.as_ref(), &plan.transforms).into_iter().map(|it| it.id) {
            if id.trim().is_empty() || id.contains(char::is_control) {
                return Err(Error::config(
                    "pipeline",
                    "a transform's name is empty or has a control character",
                ));
            }
            if let Some(id) = ids.replace(id) {
                return Err(Error::config(
                    id,
                    "a rule or another transform has this name; each needs its own",
                ));
            }
        }
        let sinks: Vec<_> = plan.destinations.iter().map(|destination| &destination.name).collect();
        if let Some(name) = plan.limits.transfer_caches.keys().find(|name| !sinks.contains(name)) {
            let message = format!("has a transfer cache limit, but the sinks are {sinks:?}");
            return Err(Error::config(name, &message));
        }
        let store = plan.keeps_events.then_some(StoreSink::NAME);
        plan.routes.check(&sinks.iter().map(|name| name.as_str()).chain(store).collect::<Vec<_>>(), &inputs)
    }
}
