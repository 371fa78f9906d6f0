//! Decides which changes of state are announced, so that one outage raises one alert.
//!
//! Feeds that are in the same trouble are linked through the hosts, sources and inputs that they share. Of each
//! linked set one feed leads, and the others' alerts are withheld. Each feed's own state is true either way.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::health::Health;
use crate::notice::WorstChanges;
use crate::parents::Hosts;
use crate::tenant::Tenant;
use crate::{AnomalyKind, Cause, Change, FeedKey, FeedNotice, FeedRecord, Kind, State, Time, format_seconds};

/// A feed whose volume has collapsed, and that has had no event for this long, has stopped.
const STOPPED_S: u64 = 180;
/// Unless feeds have stopped together, their trouble is one only if it began within this time of its alert.
const SAME_TIME_S: u64 = 600;
/// After an outage, a feed has its delay limit to come back, but no longer than this.
const MAX_GRACE_S: u64 = 86_400;

/// The wider trouble that one alert stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outage {
    /// How many other feeds are in it so far. They raise no alerts of their own.
    pub feeds: usize,
    /// The host or the input that has sent nothing either, such as `host "web1"`.
    pub silent: Option<String>,
    /// For how long.
    pub silent_s: Option<u64>,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let silent = self.silent.as_ref().zip(self.silent_s);
        let silent =
            silent.map(|(what, for_s)| format!("{what} has sent nothing for {}", format_seconds(for_s)));
        let others = match self.feeds {
            0 => None,
            1 => Some("this alert stands for 1 more feed".to_owned()),
            feeds => Some(format!("this alert stands for {feeds} more feeds")),
        };
        f.write_str(&silent.into_iter().chain(others).collect::<Vec<_>>().join("; "))
    }
}

/// What became of the alert for a feed's state, unless it was raised at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Alert {
    Withheld {
        /// The last state that was announced.
        announced: Option<State>,
        lead: (Kind, Arc<str>),
        /// When the lead's alert began to stand for it or, if `is_alone`, ceased to.
        since: Time,
        is_alone: bool,
    },
    /// It was withheld until then.
    Raised(Time),
}

impl FeedRecord {
    fn alert(&self) -> Option<&Alert> {
        self.alert.as_deref()
    }

    pub(crate) fn part_of(&self) -> Option<FeedKey> {
        let Alert::Withheld { lead: (kind, name), .. } = self.alert()? else { return None };
        Some(FeedKey { tenant: Arc::clone(&self.key.tenant), kind: *kind, name: Arc::clone(name) })
    }

    /// The feed's alert, if it was last announced as orange or red. Its figures are as of `now`, and it has no outage.
    pub fn firing(&self, now: Time) -> Option<Change> {
        let last = self.changes().last()?;
        let state =
            if let Some(Alert::Withheld { announced, .. }) = self.alert() { (*announced)? } else { last.to };
        if state <= State::Green {
            return None;
        }
        let mut row = self.row(now);
        row.state = state;
        Some(Change { at: last.at, from: last.from, outage: None, row })
    }

    fn changed_at(&self) -> Time {
        self.changes().last().map_or(self.first_seen, |change| change.at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    Stopped,
    Collapsed,
    Flooded,
    /// High latency, or a wrong clock.
    Untimely,
    /// It would count as stopped, but its events arrive, dated in another zone.
    WrongZone,
    /// It would count as stopped, but its lines are read and filtered out.
    Filtered,
}

impl Trouble {
    const ALL: [Self; 6] =
        [Self::Stopped, Self::Collapsed, Self::Flooded, Self::Untimely, Self::WrongZone, Self::Filtered];

    fn is_still_read(self) -> bool {
        matches!(self, Self::WrongZone | Self::Filtered)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// Its state has just got worse than this one, which was the last to be announced.
    New(Option<State>),
    Withheld(Option<State>),
    Announced,
}

/// A feed that is orange or red.
#[derive(Clone, Copy, Debug)]
struct Member {
    index: usize,
    trouble: Trouble,
    is_late: bool,
    standing: Standing,
}

/// What feeds can share. A host or a source is the index of its feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Group<'a> {
    Source(usize),
    Host(usize),
    Input(&'a str),
}

enum Decision {
    Raise(Option<Box<Outage>>),
    Withhold {
        lead: usize,
    },
    /// Its outage is over, and it still has time to recover.
    Wait,
}

/// Collects what one check finds.
#[derive(Default)]
pub(crate) struct Alerts {
    changes: WorstChanges,
    members: Vec<Member>,
    /// The feed that has just changed for the worse, until it is noted.
    worsened: Option<(usize, Option<State>)>,
    has_changes: bool,
    /// The alert that was last withheld, which the next feed probably shares.
    latest: Option<Arc<Alert>>,
}

impl Alerts {
    /// Records the new state of the feed at `index`. A change for the better is announced, if the trouble was.
    pub(crate) fn change(&mut self, index: usize, record: &mut FeedRecord, health: Health, now: Time) {
        self.has_changes = true;
        let before = record.set_state(health, now);
        let from =
            if let Some(Alert::Withheld { announced, .. }) = record.alert() { *announced } else { before };
        record.alert = None;
        // Nobody needs to hear of a feed that was never announced, or of each host of a disabled source.
        let is_minor = before != from || record.key.kind == Kind::HostSource;
        let is_quiet = match (from, health.state) {
            (None, State::Green) => true,
            (from, to) => from == Some(to) || (is_minor && from <= Some(State::Green)),
        };
        if health.state > from.unwrap_or(State::Green).max(State::Green) {
            self.worsened = Some((index, from));
        } else if !is_quiet {
            self.changes.push(Change { at: now, from, outage: None, row: record.row(now) });
        }
    }

    /// Takes note of a feed whose state is up to date.
    #[inline]
    pub(crate) fn note(&mut self, index: usize, record: &FeedRecord, health: Health) {
        let trouble = match health.anomaly {
            _ if health.state <= State::Green => return,
            _ if health.is_late => Trouble::Stopped,
            Some(AnomalyKind::Collapse) if health.delay_s >= record.latency_s + STOPPED_S => Trouble::Stopped,
            Some(AnomalyKind::Collapse) => Trouble::Collapsed,
            Some(AnomalyKind::Flood) => Trouble::Flooded,
            None => Trouble::Untimely,
        };
        let trouble = match (trouble, record.cause) {
            (Trouble::Stopped, Some(Cause::TimeZone)) => Trouble::WrongZone,
            (Trouble::Stopped, Some(Cause::Filtered)) => Trouble::Filtered,
            _ => trouble,
        };
        let standing = match (self.worsened.take_if(|it| it.0 == index), record.alert()) {
            (Some((_, from)), _) => Standing::New(from),
            (_, Some(Alert::Withheld { announced, .. })) => Standing::Withheld(*announced),
            _ => Standing::Announced,
        };
        self.members.push(Member { index, trouble, is_late: health.is_late, standing });
    }

    /// Raises or withholds the alerts, and returns what is to be announced. If no state has changed, it looks at
    /// the withheld alerts again only if `is_due`.
    pub(crate) fn raise(
        mut self,
        tenant: &mut Tenant,
        is_due: bool,
        now: Time,
    ) -> impl Iterator<Item = FeedNotice> + use<> {
        let has_open = self.members.iter().any(|member| member.standing != Standing::Announced);
        if has_open && (self.has_changes || is_due) {
            for trouble in Trouble::ALL {
                for (at, decision) in Links::new(tenant, &self.members, trouble, now).decide() {
                    self.apply(tenant, at, decision, now);
                }
            }
        }
        self.changes.into_notices()
    }

    fn apply(&mut self, tenant: &mut Tenant, at: usize, decision: Decision, now: Time) {
        let Member { index, standing, .. } = &mut self.members[at];
        let (Standing::New(from) | Standing::Withheld(from)) = *standing else { return };
        let old = tenant.slots[*index].record.alert();
        let withheld = |lead, is_alone| {
            let since = match old {
                Some(Alert::Withheld { since, is_alone: was_alone, .. }) if *was_alone == is_alone => {
                    now.min(*since)
                }
                _ => now,
            };
            Alert::Withheld { announced: from, lead, since, is_alone }
        };
        let alert = match (decision, old) {
            (Decision::Raise(outage), _) => {
                *standing = Standing::Announced;
                let record = tenant.edit(*index);
                record.alert = (record.changed_at() != now).then(|| Arc::new(Alert::Raised(now)));
                let outage = outage.map(|outage| *outage);
                return self.changes.push(Change { at: now, from, outage, row: record.row(now) });
            }
            (Decision::Withhold { lead }, _) => {
                let FeedKey { kind, name, .. } = &tenant.slots[lead].record.key;
                withheld((*kind, Arc::clone(name)), false)
            }
            (Decision::Wait, Some(Alert::Withheld { lead, .. })) => withheld(lead.clone(), true),
            (Decision::Wait, _) => return,
        };
        *standing = Standing::Withheld(from);
        if old != Some(&alert) {
            self.latest.take_if(|latest| **latest != alert);
            tenant.edit(*index).alert = Some(Arc::clone(self.latest.get_or_insert_with(|| Arc::new(alert))));
        }
    }
}

/// The feeds that are in one kind of trouble, and what they share.
struct Links<'a> {
    tenant: &'a Tenant,
    members: &'a [Member],
    trouble: Trouble,
    now: Time,
    /// Each group's members, by their places in `members`.
    groups: HashMap<Group<'a>, Vec<usize>>,
    /// When each group's silence became long enough to explain that of one of its members.
    down_since: HashMap<Group<'a>, Time>,
    /// The groups that still send lines, although those bring no newer events.
    still_read: HashSet<Group<'a>>,
}

impl<'a> Links<'a> {
    fn new(tenant: &'a Tenant, members: &'a [Member], trouble: Trouble, now: Time) -> Self {
        let (groups, down_since, still_read) = Default::default();
        let mut links = Self { tenant, members, trouble, now, groups, down_since, still_read };
        if !members.iter().any(|member| links.is_open(member)) {
            return links;
        }
        for member in members.iter().filter(|member| member.trouble == trouble && trouble == Trouble::Stopped)
        {
            let record = links.record(member);
            let flagged_after_s =
                record.changes().last().map_or(0, |change| change.delay_s).max(2 * STOPPED_S);
            let limit_s = record.delay_limit_s().min(flagged_after_s);
            let due = record.newest.unwrap_or(record.first_seen).plus_s(limit_s);
            for group in links.groups_of(member) {
                // A feed that was already late while the group still had events has a cause of its own. Half the
                // limit is enough, because the feeds of a group do not all stop in the same second.
                let since =
                    links.newest(group).filter(|newest| *newest <= due).map(|it| it.plus_s(limit_s / 2));
                if let Some(since) = since.filter(|since| *since <= now) {
                    links.down_since.entry(group).and_modify(|it| *it = since.min(*it)).or_insert(since);
                }
            }
        }
        for (at, member) in members.iter().enumerate() {
            if member.trouble.is_still_read() {
                let groups = links.groups_of(member);
                links.still_read.extend(groups);
            }
            for group in links.linking_groups(member) {
                links.groups.entry(group).or_default().push(at);
            }
        }
        links
    }

    fn record(&self, member: &Member) -> &'a FeedRecord {
        &self.tenant.slots[member.index].record
    }

    /// Whether this pass decides about `member`.
    fn is_open(&self, member: &Member) -> bool {
        member.trouble == self.trouble && member.standing != Standing::Announced
    }

    /// When an alert began to stand for `member`, or now if none does.
    fn alerted_at(&self, member: &Member) -> Time {
        match self.record(member).alert() {
            Some(Alert::Raised(at) | Alert::Withheld { since: at, is_alone: false, .. }) => *at,
            _ if member.standing != Standing::Announced => self.now,
            _ => self.record(member).changed_at(),
        }
    }

    fn groups_of(&self, member: &Member) -> Vec<Group<'a>> {
        let record = self.record(member);
        let [source, host] = record.source_and_host();
        // A source with one host has no feeds but its own to link.
        let source = source.filter(|_| record.key.kind != Kind::Source || record.hosts == Hosts::Several);
        let source = source.and_then(|name| self.tenant.find(Kind::Source, name)).map(Group::Source);
        let host = host.and_then(|name| self.tenant.find(Kind::Host, name)).map(Group::Host);
        // Many unrelated feeds share an input, so only its silence or its settings link them.
        let is_of_input = self.trouble == Trouble::Stopped || self.trouble.is_still_read();
        let inputs = record.history.inputs.iter().filter(|_| is_of_input);
        host.into_iter().chain(source).chain(inputs.map(|input| Group::Input(input))).collect()
    }

    fn linking_groups(&self, member: &Member) -> Vec<Group<'a>> {
        // A host that has stopped also explains the collapse of a source that it sent most of.
        let takes_part = member.trouble == self.trouble
            || (member.trouble, self.trouble) == (Trouble::Stopped, Trouble::Collapsed);
        let mut groups = if takes_part { self.groups_of(member) } else { Vec::new() };
        if self.trouble == Trouble::Stopped {
            // An alert from before a group went down does not stand for it.
            groups
                .retain(|group| self.down_since.get(group).is_some_and(|it| *it <= self.alerted_at(member)));
        }
        groups
    }

    fn newest(&self, group: Group<'_>) -> Option<Time> {
        match group {
            Group::Source(index) | Group::Host(index) => self.tenant.slots[index].record.newest,
            Group::Input(input) => self.tenant.inputs.newest(input),
        }
    }

    /// What to do about each open member, by its place in `members`.
    fn decide(mut self) -> Vec<(usize, Decision)> {
        let (mut decisions, mut is_seen) = (Vec::new(), vec![false; self.members.len()]);
        for (first, member) in self.members.iter().enumerate() {
            if !self.is_open(member) || std::mem::replace(&mut is_seen[first], true) {
                continue;
            }
            let (mut linked, mut sizes, mut next) = (vec![first], HashMap::new(), 0);
            while let Some(at) = linked.get(next) {
                for group in self.linking_groups(&self.members[*at]) {
                    let Some(others) = self.groups.remove(&group) else { continue };
                    sizes.insert(group, others.len());
                    linked
                        .extend(others.into_iter().filter(|at| !std::mem::replace(&mut is_seen[*at], true)));
                }
                next += 1;
            }
            self.decide_linked(linked, &sizes, &mut decisions);
        }
        decisions
    }

    fn decide_linked(
        &self,
        mut linked: Vec<usize>,
        sizes: &HashMap<Group<'a>, usize>,
        decisions: &mut Vec<(usize, Decision)>,
    ) {
        // The feed that says most leads: a host or a source that several others belong to, or else the narrowest.
        linked.sort_by_cached_key(|at| {
            let record = self.record(&self.members[*at]);
            let (index, is_narrow) =
                (self.members[*at].index, record.source_and_host().iter().all(Option::is_some));
            let size = [Group::Source(index), Group::Host(index)].iter().find_map(|group| sizes.get(group));
            Reverse((
                record.state,
                record.priority(),
                size.filter(|size| **size > 2),
                is_narrow,
                record.key.kind,
            ))
        });
        // Of the leads with one state and priority, the latest stands for the most.
        let mut leads = Vec::<&Member>::new();
        let rank = |member: &Member| (self.record(member).state, self.record(member).priority());
        for member in
            linked.iter().map(|at| &self.members[*at]).filter(|it| it.standing == Standing::Announced)
        {
            match leads.last_mut().filter(|last| rank(last) == rank(member)) {
                Some(last) if self.alerted_at(last) < self.alerted_at(member) => *last = member,
                Some(_) => {}
                None => leads.push(member),
            }
        }
        let (mut raised, mut followers) = (Vec::new(), HashMap::<usize, usize>::new());
        for (at, member) in linked.iter().map(|at| (*at, &self.members[*at])).filter(|it| self.is_open(it.1))
        {
            if let Some(lead) = leads.iter().find(|lead| self.stands_for(lead, member)) {
                *followers.entry(lead.index).or_default() += 1;
                decisions.push((at, Decision::Withhold { lead: lead.index }));
            } else if self.has_grace(member) {
                decisions.push((at, Decision::Wait));
            } else {
                leads.push(member);
                raised.push((at, member));
            }
        }
        for (at, member) in raised {
            let feeds = followers.get(&member.index).copied().unwrap_or(0);
            decisions.push((at, Decision::Raise(self.outage(member, feeds, sizes).map(Box::new))));
        }
    }

    /// A hook may take only some states and priorities, so a lesser alert never stands for a greater.
    fn stands_for(&self, lead: &Member, member: &Member) -> bool {
        let (leading, record) = (self.record(lead), self.record(member));
        let alerted_at = if lead.standing == Standing::Announced { self.alerted_at(lead) } else { self.now };
        let is_same_time = record.changed_at() <= alerted_at.plus_s(SAME_TIME_S);
        leading.state >= record.state
            && leading.priority() >= record.priority()
            && (self.trouble == Trouble::Stopped || is_same_time)
    }

    /// Whether a feed that no alert stands for any more still has time to recover.
    fn has_grace(&self, member: &Member) -> bool {
        let record = self.record(member);
        let Some(Alert::Withheld { since, is_alone, .. }) = record.alert() else { return false };
        let grace_s = if member.is_late { record.delay_limit_s().min(MAX_GRACE_S) } else { SAME_TIME_S };
        !is_alone || self.now.since_s(*since) < grace_s
    }

    fn outage(&self, lead: &Member, feeds: usize, sizes: &HashMap<Group<'a>, usize>) -> Option<Outage> {
        let mut groups =
            if self.trouble == Trouble::Stopped { self.linking_groups(lead) } else { Vec::new() };
        // The last of the largest is taken, so a host is named in place of an input that has no more feeds.
        groups.reverse();
        let widest = groups.into_iter().max_by_key(|group| sizes.get(group));
        let silent = widest.and_then(|group| match group {
            _ if self.still_read.contains(&group) => None,
            Group::Host(index) if index != lead.index => {
                Some(format!("host {:?}", self.tenant.slots[index].record.key.name))
            }
            Group::Input(input) if feeds > 0 => Some(format!("input {input:?}")),
            _ => None,
        });
        let silent_s =
            silent.as_ref().and(widest).and_then(|it| self.newest(it)).map(|it| self.now.since_s(it));
        (feeds > 0 || silent.is_some()).then_some(Outage { feeds, silent, silent_s })
    }
}
