//! Which workload a pod belongs to: by its owner if that is known, and otherwise by how controllers name their pods.

use std::ops::RangeInclusive;

use super::{Owner, Pod};

/// The random end of a generated name has no vowels, nor digits that look like them.
const RANDOM_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const RANDOM_LEN: usize = 5;
/// A longer generated name is cut to fit, before its random end.
const MAX_GENERATED_LEN: usize = 63;
/// The hash of a pod template is a 32-bit number in decimal, with these for its digits.
const HASH_LETTERS: &[u8] = b"456789bcdf";
const HASH_LEN: RangeInclusive<usize> = 6..=10;
/// A CronJob's job is named for its time in minutes since 1970. A date such as 20270104 is less than these.
const SCHEDULED_MINUTES: RangeInclusive<u64> = 26_000_000..=99_999_999;
/// A static pod's id is a hash in hexadecimal, and any other's is a UUID with dashes.
const STATIC_UID_LEN: usize = 32;

pub(super) struct Guess<'a> {
    pub(super) name: &'a str,
    /// Whether it is a CronJob.
    pub(super) is_scheduled: bool,
}

/// The kind and the name of the workload of `pod`, which is called `name`.
pub(super) fn of<'a>(pod: &'a Pod, name: &'a str) -> (&'a str, &'a str) {
    let Some(Owner { kind, name: owner }) = &pod.owner else { return ("Pod", name) };
    let without_hash = |label| without_suffix(owner, pod.labels.get(label)?);
    let above = match kind.as_str() {
        "ReplicaSet" => without_hash("pod-template-hash").map(|name| ("Deployment", name)),
        "Job" => without_schedule(owner).map(|name| ("CronJob", name)),
        "Node" => Some(("StaticPod", without_suffix(name, owner).unwrap_or(name))),
        _ => None,
    };
    above.unwrap_or((kind, owner))
}

pub(super) fn guess<'a>(pod: &'a str, uid: &str, node: &str) -> Guess<'a> {
    let plain = |name: Option<&'a str>| Guess { name: name.unwrap_or(pod), is_scheduled: false };
    if uid.len() == STATIC_UID_LEN && !uid.contains('-') {
        return plain(without_suffix(pod, node));
    }
    let Some((owner, is_cut)) = without_random_end(pod) else {
        return plain(without_last(pod, is_ordinal));
    };
    if let Some(name) = without_schedule(owner) {
        return Guess { name, is_scheduled: true };
    }
    let is_hash = |word: &str| (is_cut || HASH_LEN.contains(&word.len())) && is_of(word, HASH_LETTERS);
    plain(without_last(owner, is_hash).or(Some(owner)))
}

/// What a generated name was made from, and whether that was cut.
fn without_random_end(pod: &str) -> Option<(&str, bool)> {
    let (start, end) = pod.split_at_checked(pod.len().checked_sub(RANDOM_LEN)?)?;
    let is_cut = pod.len() == MAX_GENERATED_LEN && !start.ends_with('-');
    let owner = if is_cut { start } else { start.strip_suffix('-')? };
    (is_of(end, RANDOM_LETTERS) && !owner.is_empty()).then_some((owner, is_cut))
}

fn without_schedule(job: &str) -> Option<&str> {
    without_last(job, |word| word.parse().is_ok_and(|minutes| SCHEDULED_MINUTES.contains(&minutes)))
}

/// `name` without its last word and the dash before that, if the word `fits`.
fn without_last(name: &str, fits: impl Fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-').filter(|(rest, last)| !rest.is_empty() && fits(last)).map(|(rest, _)| rest)
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    name.strip_suffix(suffix)?.strip_suffix('-').filter(|rest| !rest.is_empty())
}

/// Whether `word` is a StatefulSet's number for a pod.
fn is_ordinal(word: &str) -> bool {
    is_of(word, b"0123456789") && (word == "0" || !word.starts_with('0'))
}

fn is_of(word: &str, letters: &[u8]) -> bool {
    !word.is_empty() && word.bytes().all(|byte| letters.contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f6c1c0e-8a53-4a4e-9f55-0c2d7c1f3b11";

    #[test]
    fn a_pods_name_gives_its_workload() {
        let long = "a".repeat(52);
        for (pod, workload) in [
            ("cart-7d9f8b6c5d-x2x4z", "cart"),
            ("cart-v2-d9f8b6c5-x2x4z", "cart-v2"),
            ("kube-proxy-zp7wq", "kube-proxy"),
            ("node-dns-db-zp7wq", "node-dns-db"),
            ("db-0", "db"),
            ("kafka-2-12", "kafka-2"),
            ("backup-29985120-k8s7t", "backup"),
            ("migrate-20270104-k8s7t", "migrate-20270104"),
            ("debug-shell", "debug-shell"),
            ("agent-007", "agent-007"),
            ("-x2x4z", "-x2x4z"),
            ("é2x4z", "é2x4z"),
            (&format!("{long}-7d9f8x2x4z"), &long),
        ] {
            assert_eq!(guess(pod, UID, "node-1").name, workload);
        }
        assert!(guess("backup-29985120-k8s7t", UID, "n").is_scheduled);
        assert_eq!(guess("etcd-node-1", &"5c".repeat(16), "node-1").name, "etcd");
    }

    #[test]
    fn an_owner_is_followed_up_to_what_people_deploy() {
        for (kind, owner, wanted) in [
            ("ReplicaSet", "cart-5f6", ("Deployment", "cart")),
            ("ReplicaSet", "cart", ("ReplicaSet", "cart")),
            ("Job", "backup-29985120", ("CronJob", "backup")),
            ("Job", "migrate-20270104", ("Job", "migrate-20270104")),
            ("Node", "node-1", ("StaticPod", "etcd")),
            ("Cluster", "orders", ("Cluster", "orders")),
        ] {
            let owner = Some(Owner { kind: kind.into(), name: owner.into() });
            let pod =
                Pod { owner, labels: [("pod-template-hash".into(), "5f6".into())].into(), ..Pod::default() };
            assert_eq!(of(&pod, "etcd-node-1"), wanted);
        }
        assert_eq!(of(&Pod::default(), "debug-1"), ("Pod", "debug-1"));
    }
}
