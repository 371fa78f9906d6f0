use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::health::LATELY_SLACK_S;
use crate::key::{bounded, split_host_source, write_host_source_name, write_source_name};
use crate::schedule::CheckKind;
use crate::tenant::Tenant;
use crate::{
    Action, Command, Facts, FeedKey, FeedNotice, FeedRecord, Handler, HourlyRates, Inspection, Kind, Purpose,
    Search, SearchError, SettingError, Summary, TenantSettings, Time, Times, UnknownFeed,
};

/// How many notices may be queued, in addition to one for each feed.
const SPARE_NOTICES: usize = 4_096;

/// A change to the saved records.
#[derive(Clone, Copy, Debug)]
pub enum Save<'a> {
    /// Write this record under its key.
    Put(&'a FeedRecord),
    /// Write these rates under this key, for [`FeedRecord::restore_rates`].
    PutRates(&'a FeedKey, &'a HourlyRates),
    /// Delete the record and the rates with this key.
    Delete(&'a FeedKey),
}

/// Watches the feeds of one or more tenants.
///
/// Tell it of each committed run with [`observe`](Self::observe). At [`poll_timeout`](Self::poll_timeout),
/// call [`handle_timeout`](Self::handle_timeout) and then drain [`poll_search`](Self::poll_search) and
/// [`poll_notice`](Self::poll_notice). Store what is [`unsaved`](Self::unsaved) with each commit, or less often.
#[derive(Debug)]
pub struct Monitor {
    pub(crate) tenants: Vec<Tenant>,
    /// It holds only the inputs that have something wrong.
    facts: HashMap<String, Facts>,
    notices: VecDeque<FeedNotice>,
    pub(crate) forgotten: Vec<FeedKey>,
    /// These two keep their allocations from one call to the next.
    pub(crate) source_name: String,
    other_name: String,
    pub(crate) latest_inputs: Arc<[String]>,
}

impl Monitor {
    /// A monitor of `tenants`, or of the default tenant if there are none, that resumes from `saved` records.
    /// It ignores records of other tenants. It deletes a record that its tenant's filter now excludes, and
    /// that of a feed that never arrived and is no longer declared.
    ///
    /// # Errors
    ///
    /// Names the tenant and the first setting that cannot be used.
    pub fn new(
        mut tenants: Vec<TenantSettings>,
        saved: impl IntoIterator<Item = FeedRecord>,
        now: Time,
    ) -> Result<Self, SettingError> {
        if tenants.is_empty() {
            tenants.push(TenantSettings::default());
        }
        let mut monitor = Self {
            tenants: Vec::new(),
            facts: HashMap::new(),
            notices: VecDeque::new(),
            forgotten: Vec::new(),
            source_name: String::new(),
            other_name: String::new(),
            latest_inputs: Arc::default(),
        };
        for settings in tenants {
            let name = settings.name.clone();
            let error = |cause: String| SettingError(format!("tenant {name:?}: {cause}"));
            if monitor.tenant_mut(&name).is_some() {
                return Err(error("another tenant has the same name".into()));
            }
            let mut tenant = Tenant::new(settings, now).map_err(error)?;
            tenant.declare(now).map_err(error)?;
            monitor.tenants.push(tenant);
        }
        for record in saved {
            let unwanted = monitor.tenant_mut(&record.key.tenant).and_then(|tenant| tenant.restore(record));
            monitor.forgotten.extend(unwanted);
        }
        Ok(monitor)
    }

    /// Records committed events that came through `input`. Tenants that use searches ignore them.
    ///
    /// Rows are current at once. Changes of state are recorded at the next check, so that a feed that is
    /// catching up does not flap. Nothing is allocated for a feed that is already known.
    pub fn observe(&mut self, summary: &Summary<'_>, input: &str, now: Time) {
        write_source_name(&mut self.source_name, &summary.index, &summary.sourcetype);
        for tenant in self.tenants.iter_mut().filter(|tenant| !tenant.settings.searches) {
            let (source, host) = (&*self.source_name, bounded(&summary.host));
            if !admits(tenant, source, host) {
                continue;
            }
            tenant.inputs.observe(input, &summary.times);
            let source_index = tenant.find_or_add(Kind::Source, source, now, &mut self.notices);
            let host_index = tenant.find_or_add_host(host, now, &mut self.notices);
            let is_split =
                source_index.is_some_and(|index| tenant.add_host(index, host, now, &mut self.notices));
            let host_source_index = is_split.then(|| {
                write_host_source_name(&mut self.other_name, source, host);
                tenant.find_or_add(Kind::HostSource, &self.other_name, now, &mut self.notices)
            });
            for index in [source_index, host_index, host_source_index.flatten()].into_iter().flatten() {
                let record = tenant.observe(index, &summary.times, Handler::Commit, now);
                record.history.add_input(input, &mut self.latest_inputs);
            }
        }
    }

    /// Records that the events of `summary` have `value` in `field`, for the tenants that have feeds
    /// [by that field](TenantSettings::by_field). [`observe`](Self::observe) must be told of them as well.
    pub fn observe_field(
        &mut self,
        summary: &Summary<'_>,
        (field, value): (&str, &str),
        input: &str,
        now: Time,
    ) {
        write_source_name(&mut self.source_name, &summary.index, &summary.sourcetype);
        self.other_name.clear();
        self.other_name.extend([field, "=", bounded(value)]);
        for tenant in &mut self.tenants {
            if tenant.settings.by_field.iter().any(|wanted| wanted == field)
                && admits(tenant, &self.source_name, bounded(&summary.host))
                && let Some(index) =
                    tenant.find_or_add(Kind::Field, bounded(&self.other_name), now, &mut self.notices)
            {
                let record = tenant.observe(index, &summary.times, Handler::Commit, now);
                record.history.add_input(input, &mut self.latest_inputs);
            }
        }
    }

    /// Records that lines of `input` were read and filtered out, with their index, sourcetype and host if those
    /// are known. Events that were kept must be observed after this. It adds no feed.
    pub fn observe_filtered(&mut self, labels: Option<[&str; 3]>, input: &str, now: Time) {
        let [index, sourcetype, host] = labels.unwrap_or_default();
        write_source_name(&mut self.source_name, index, sourcetype);
        write_host_source_name(&mut self.other_name, &self.source_name, bounded(host));
        let names = [
            (Kind::Source, &*self.source_name),
            (Kind::Host, bounded(host)),
            (Kind::HostSource, &self.other_name),
        ];
        for tenant in self.tenants.iter_mut().filter(|tenant| !tenant.settings.searches) {
            let found = names.map(|(kind, name)| labels.and_then(|_| tenant.find(kind, name)));
            tenant.inputs.observe_filtered(input, found[0].is_some(), now);
            for index in found.into_iter().flatten() {
                let noted_at = tenant.slots[index].record.findings.as_ref().and_then(|it| it.filtered_at);
                if noted_at.is_none_or(|at| now.as_secs().abs_diff(at.as_secs()) >= LATELY_SLACK_S / 2) {
                    tenant.edit(index).edit_findings(|findings| findings.filtered_at = Some(now));
                }
            }
        }
    }

    /// Sets what is known of `input`, from which the next check works out causes.
    pub fn set_facts(&mut self, input: &str, facts: Facts) {
        if facts == Facts::default() {
            self.facts.remove(input);
        } else if let Some(known) = self.facts.get_mut(input) {
            *known = facts;
        } else {
            self.facts.insert(input.to_owned(), facts);
        }
    }

    /// Names every input that is being read. A late feed that came only through others is then not called silent.
    pub fn set_inputs<'a>(&mut self, inputs: impl Iterator<Item = &'a str> + Clone) {
        for tenant in &mut self.tenants {
            tenant.inputs.running = Some(inputs.clone().map(str::to_owned).collect());
        }
    }

    /// Applies an operator's command. A change of state that it causes is recorded at the next check.
    ///
    /// # Errors
    ///
    /// If the feed is not monitored. [`Action::Forget`] never fails, so it can delete any saved record.
    pub fn handle_command(&mut self, command: &Command) -> Result<(), UnknownFeed> {
        let feed = &command.feed;
        let found = self
            .tenant_mut(&feed.tenant)
            .and_then(|tenant| Some((tenant.find(feed.kind, &feed.name)?, tenant)));
        if command.action == Action::Forget {
            if let Some((index, tenant)) = found {
                tenant.family.note_command(command);
                tenant.forget(index);
            }
            self.forgotten.push(feed.clone());
            return Ok(());
        }
        let (index, tenant) = found.ok_or_else(|| UnknownFeed(feed.clone()))?;
        if command.action == Action::Inspect && !tenant.slots[index].record.wants_inspection() {
            tenant.schedule.inspections.push_front((Time::MIN, feed.clone()));
        }
        tenant.edit(index).apply(command);
        tenant.family.note_command(command);
        Ok(())
    }

    /// Passes the commands for sources and hosts on to the feeds of each host's sources. Every check does so.
    /// It looks at every feed if there were such commands, so call it once after several.
    pub fn pass_on_commands(&mut self) {
        for tenant in &mut self.tenants {
            tenant.pass_on_commands(&mut self.forgotten);
        }
    }

    /// Runs the checks that are due, and says whether any was.
    pub fn handle_timeout(&mut self, now: Time) -> bool {
        self.pass_on_commands();
        let mut was_due = false;
        for tenant in self.tenants.iter_mut().filter(|tenant| tenant.check_due(now) <= now) {
            tenant.check(&self.facts, &mut self.notices, CheckKind::Scheduled, now);
            was_due = true;
        }
        self.trim_notices();
        was_due
    }

    /// Checks every feed now, whether or not a check is due. A run does this before its last save. If no feed
    /// has changed, it leaves nothing to save.
    pub fn check(&mut self, now: Time) {
        self.pass_on_commands();
        for tenant in &mut self.tenants {
            tenant.check(&self.facts, &mut self.notices, CheckKind::Forced, now);
        }
        self.trim_notices();
    }

    /// Makes every tracker that searches due at once.
    pub fn track_again(&mut self) {
        self.tenants.iter_mut().for_each(Tenant::track_again);
    }

    /// Whether it has a tenant of this name.
    pub fn has_tenant(&self, name: &str) -> bool {
        self.tenants.iter().any(|tenant| *tenant.name == *name)
    }

    /// When a check or a search is next due. It is never before `now`, nor more than two intervals after it.
    pub fn poll_timeout(&self, now: Time) -> Time {
        self.tenants.iter().map(|tenant| tenant.deadline(now)).fold(Time::MAX, Time::min).max(now)
    }

    /// The next search that is due. One that gets no answer is not repeated until its next interval.
    pub fn poll_search(&mut self, now: Time) -> Option<Search> {
        self.tenants.iter_mut().find_map(|tenant| tenant.next_search(now))
    }

    /// Takes the result of a search, and how long it took.
    pub fn handle_search(
        &mut self,
        search: Search,
        result: Result<Vec<Summary<'_>>, SearchError>,
        took: Duration,
        now: Time,
    ) {
        let Some(tenant) = self.tenants.iter_mut().find(|tenant| tenant.name == search.tenant) else {
            return;
        };
        let target = match &search.purpose {
            Purpose::Tracker(_) => None,
            Purpose::Inspection(feed) => Some(feed),
        };
        let found = result.map_err(|error| bounded(&error.to_string()).to_owned()).map(|summaries| {
            let notices = &mut self.notices;
            let feeds = by_feed(tenant, &summaries, target, notices, now);
            for ((kind, name), times) in &feeds {
                if target.is_none() {
                    if let Some(index) = tenant.find_or_add(*kind, name, now, notices) {
                        tenant.observe(index, times, Handler::Tracker, now);
                    }
                } else if let Some(index) = tenant.find(*kind, name) {
                    tenant.observe(index, &Times { count: 0, ..*times }, Handler::Inspector, now);
                }
            }
            (feeds.len(), feeds.values().filter_map(|times| times.newest_valid).max())
        });
        if let Some(index) = target.and_then(|feed| tenant.find(feed.kind, &feed.name)) {
            let history = &mut tenant.edit(index).history;
            history.add_handler_event(Handler::Inspector, now);
            history.inspection = Some(Box::new(Inspection {
                at: now,
                from: *search.query.event.start(),
                took_ms: u64::try_from(took.as_millis()).unwrap_or(u64::MAX),
                found: found.as_ref().ok().and_then(|(_, newest)| *newest),
                error: found.clone().err(),
            }));
        }
        self.notices.push_back(FeedNotice::Searched { search: Box::new(search), took, found });
        self.trim_notices();
    }

    /// The oldest notice not yet taken. Beyond one for each feed and 4,096 more, the oldest are dropped.
    pub fn poll_notice(&mut self) -> Option<FeedNotice> {
        self.notices.pop_front()
    }

    /// What has changed since the last [`mark_saved`](Self::mark_saved): deletions, and then each tenant's
    /// records in the order of their keys.
    pub fn unsaved(&self) -> impl Iterator<Item = Save<'_>> {
        let records = self.tenants.iter().flat_map(Tenant::unsaved);
        let puts = records.flat_map(|record| {
            let rates = record.unsaved_rates().map(|rates| Save::PutRates(record.key(), rates));
            [Save::Put(record)].into_iter().chain(rates)
        });
        self.forgotten.iter().map(Save::Delete).chain(puts)
    }

    /// Notes that everything from [`unsaved`](Self::unsaved) has been stored.
    pub fn mark_saved(&mut self) {
        self.forgotten.clear();
        self.tenants.iter_mut().for_each(Tenant::mark_saved);
    }

    /// Whether something may be unsaved.
    pub fn has_unsaved(&self) -> bool {
        !self.forgotten.is_empty() || self.tenants.iter().any(|tenant| !tenant.dirty.is_empty())
    }

    /// One feed's record.
    pub fn record(&self, feed: &FeedKey) -> Option<&FeedRecord> {
        let tenant = self.tenants.iter().find(|tenant| tenant.name == feed.tenant)?;
        Some(&tenant.slots[tenant.find(feed.kind, &feed.name)?].record)
    }

    /// Every feed's record, in no particular order.
    pub fn records(&self) -> impl Iterator<Item = &FeedRecord> {
        self.tenants.iter().flat_map(|tenant| &tenant.slots).map(|slot| &slot.record)
    }

    fn tenant_mut(&mut self, name: &str) -> Option<&mut Tenant> {
        self.tenants.iter_mut().find(|tenant| *tenant.name == *name)
    }

    fn trim_notices(&mut self) {
        let feeds: usize = self.tenants.iter().map(|tenant| tenant.slots.len()).sum();
        self.notices.drain(..self.notices.len().saturating_sub(feeds + SPARE_NOTICES));
    }
}

/// Whether `tenant` sees the events of this source feed and host.
fn admits(tenant: &Tenant, source: &str, host: &str) -> bool {
    tenant.policies.admits(Kind::Source, source) && tenant.policies.admits(Kind::Host, host)
}

/// Merges a search's summaries, so that their order does not matter.
fn by_feed(
    tenant: &mut Tenant,
    summaries: &[Summary<'_>],
    only: Option<&FeedKey>,
    notices: &mut VecDeque<FeedNotice>,
    now: Time,
) -> BTreeMap<(Kind, String), Times> {
    let mut feeds = BTreeMap::new();
    for summary in summaries {
        let names = FeedKey::names_of(&summary.index, &summary.sourcetype, &summary.host);
        let [(_, source), (_, host), _] = &names;
        if !admits(tenant, source, host) {
            continue;
        }
        if only.is_none()
            && let Some(index) = tenant.find_or_add(Kind::Source, source, now, notices)
        {
            tenant.add_host(index, host, now, notices);
        }
        let is_wanted = |(kind, name): &(Kind, String)| match only {
            Some(feed) => feed.kind == *kind && *feed.name == **name,
            None => *kind == Kind::Source || !summary.host.is_empty(),
        };
        for feed in names.into_iter().filter(is_wanted) {
            let merge = |times: &mut Times| *times = times.merge(summary.times);
            feeds.entry(feed).and_modify(merge).or_insert(summary.times);
        }
    }
    // Only now is it known which sources have several hosts.
    feeds.retain(|(kind, name), _| *kind != Kind::HostSource || tenant.is_split(split_host_source(name).0));
    feeds
}
