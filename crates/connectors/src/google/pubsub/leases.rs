//! The messages in hand: when each needs a later deadline, and which may be acknowledged. Pure.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::Value;

/// The service refuses a request of over 512 kB.
const REQUEST_LIMIT_BYTES: usize = 400_000;
/// Past this much in ids, pulling waits. One is about 200 bytes.
const HELD_LIMIT_BYTES: usize = 16 << 20;
/// No subscription has a shorter deadline.
const FIRST_DEADLINE: Duration = Duration::from_secs(10);
/// The deadline that is asked for. After a crash, a message can take this long to come again.
pub(super) const DEADLINE: Duration = Duration::from_mins(1);

/// Some ack ids, as JSON strings with a comma after each. They fit in one request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ids(Vec<u8>);

impl Ids {
    /// Adds `id` to the last of `all`, or to a new one.
    pub(super) fn push(all: &mut Vec<Self>, id: &str) {
        if all.last().is_none_or(|ids| ids.0.len() + id.len() >= REQUEST_LIMIT_BYTES) {
            all.push(Self::default());
        }
        if let Some(Self(text)) = all.last_mut() {
            json_escape_simd::escape_into(id, text);
            text.push(b',');
        }
    }

    /// Those that a refusal of some ids says may be tried again, and whether it has any that may not. With
    /// exactly-once delivery it names each id that failed, and the others have succeeded.
    pub(super) fn to_retry(refusal: &Value) -> (Option<Self>, bool) {
        let details = refusal["error"]["details"].as_array().into_iter().flatten();
        let (mut again, mut is_lasting) = (Vec::new(), false);
        for (id, fate) in details.filter_map(|detail| detail["metadata"].as_object()).flatten() {
            match fate.as_str().is_some_and(|fate| fate.starts_with("TRANSIENT_")) {
                true => Self::push(&mut again, id),
                false => is_lasting = true,
            }
        }
        // They came in one request, so they fit in one.
        let again = again.into_iter().reduce(|first, more| Self([first.0, more.0].concat()));
        let is_lasting = is_lasting || again.is_none();
        (again, is_lasting)
    }

    /// Says whether there was room.
    fn join(&mut self, other: &Self) -> bool {
        let has_room = self.0.is_empty() || self.0.len() + other.0.len() <= REQUEST_LIMIT_BYTES;
        self.0.extend_from_slice(if has_room { &other.0 } else { &[] });
        has_room
    }

    /// The body of a request to acknowledge them or, with a `deadline`, to set that.
    pub(super) fn body(&self, deadline: Option<Duration>) -> Vec<u8> {
        let deadline =
            deadline.map(|it| format!(r#","ackDeadlineSeconds":{}"#, it.as_secs())).unwrap_or_default();
        [br#"{"ackIds":["#, self.0.strip_suffix(b",").unwrap_or_default(), b"]", deadline.as_bytes(), b"}"]
            .concat()
    }
}

struct Lease {
    ids: Ids,
    /// When to ask for a later deadline, and when the present one is at the earliest.
    due: Instant,
    expires: Instant,
}

#[derive(Default)]
pub(super) struct Leases {
    held: BTreeMap<u64, Lease>,
    safe: VecDeque<Ids>,
    /// Of those, and of the acknowledgements that are on their way.
    bytes: usize,
    next_number: u64,
}

impl Leases {
    pub(super) fn has_room(&self) -> bool {
        self.bytes < HELD_LIMIT_BYTES
    }

    /// Whether nothing that is safe is still to be acknowledged.
    pub(super) fn is_acknowledged(&self) -> bool {
        self.bytes == self.held.values().map(|lease| lease.ids.0.len()).sum::<usize>()
    }

    /// Whether a lease with a number below `end` is still held.
    pub(super) fn holds_before(&self, end: u64) -> bool {
        self.held.first_key_value().is_some_and(|(number, _)| *number < end)
    }

    /// Takes in the messages of one pull, and gives the numbers of their leases.
    pub(super) fn hold(&mut self, all: Vec<Ids>, now: Instant) -> Range<u64> {
        let first = self.next_number;
        for ids in all {
            self.bytes += ids.0.len();
            let lease = Lease { ids, due: now + FIRST_DEADLINE / 5, expires: now + FIRST_DEADLINE };
            self.held.insert(self.next_number, lease);
            self.next_number += 1;
        }
        first..self.next_number
    }

    pub(super) fn make_safe(&mut self, numbers: Range<u64>) {
        self.safe.extend(numbers.filter_map(|number| Some(self.held.remove(&number)?.ids)));
    }

    /// One request's worth to acknowledge. Give it to [`acknowledged`](Self::acknowledged) afterwards.
    pub(super) fn take_safe(&mut self) -> Option<Ids> {
        let mut ids = self.safe.pop_front()?;
        while self.safe.front().is_some_and(|next| ids.join(next)) {
            self.safe.pop_front();
        }
        Some(ids)
    }

    pub(super) fn acknowledged(&mut self, ids: &Ids) {
        self.bytes -= ids.0.len();
    }

    /// One request's worth of those that need a later deadline, the most urgent first, with their numbers.
    pub(super) fn due(&self, now: Instant) -> Option<(Ids, Vec<u64>)> {
        let mut due: Vec<_> = self.held.iter().filter(|(_, lease)| lease.due <= now).collect();
        due.sort_by_key(|(_, lease)| lease.expires);
        let mut ids = Ids::default();
        let numbers: Vec<_> =
            due.into_iter().map_while(|(number, it)| ids.join(&it.ids).then_some(*number)).collect();
        (!numbers.is_empty()).then_some((ids, numbers))
    }

    /// Notes that [`DEADLINE`] was asked for at `asked`.
    pub(super) fn extended(&mut self, numbers: &[u64], asked: Instant) {
        for number in numbers {
            if let Some(lease) = self.held.get_mut(number) {
                (lease.due, lease.expires) = (asked + DEADLINE / 3, asked + DEADLINE);
            }
        }
    }

    /// Lets go of one request's worth of what is not safe.
    pub(super) fn take_held(&mut self) -> Option<Ids> {
        let mut ids = self.held.pop_first()?.1.ids;
        while self.held.first_key_value().is_some_and(|(_, next)| ids.join(&next.ids)) {
            self.held.pop_first();
        }
        self.bytes -= ids.0.len();
        Some(ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<Ids> {
        let mut all = Vec::new();
        names.into_iter().for_each(|name| Ids::push(&mut all, name.as_ref()));
        all
    }

    #[test]
    fn deadlines_are_extended_together_and_well_before_they_pass_until_the_messages_are_safe() {
        let (mut leases, start) = (Leases::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let first = leases.hold(ids(["a"]), start);
        assert_eq!(leases.due(at(1)), None);
        leases.extended(&leases.due(at(2)).unwrap().1, at(2));
        leases.hold(ids(["b"]), at(19));
        assert_eq!(leases.due(at(20)), None);
        assert_eq!(
            leases.due(at(22)).unwrap().0.body(Some(DEADLINE)),
            br#"{"ackIds":["b","a"],"ackDeadlineSeconds":60}"#
        );
        leases.make_safe(first);
        let safe = leases.take_safe().unwrap();
        assert_eq!((safe.body(None), leases.is_acknowledged()), (br#"{"ackIds":["a"]}"#.to_vec(), false));
        leases.acknowledged(&safe);
        assert_eq!((leases.is_acknowledged(), leases.take_held(), leases.bytes), (true, ids(["b"]).pop(), 0));
    }
}
