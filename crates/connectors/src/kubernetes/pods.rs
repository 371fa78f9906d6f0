//! The pods that the API server has told of.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use fishweir_event::{Notice, NoticeKind};
use fishweir_files::Pod;

use super::objects::{MAX_LABELS, ObjectMeta, PodObject};

/// How many deleted pods are remembered, for the lines of theirs that are still to be read.
const KEPT_DELETED: usize = 1000;
/// Notices wait only while the source is not polled.
const MAX_NOTICES: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Pods {
    /// By the id in the path of its logs.
    by_uid: HashMap<String, Arc<Pod>>,
    /// The oldest is first.
    deleted: VecDeque<String>,
    has_changed: bool,
    notices: Vec<Notice>,
}

impl Pods {
    pub(super) fn get(&self, uid: &str) -> Option<Arc<Pod>> {
        self.by_uid.get(uid).cloned()
    }

    /// Takes a full list. The pods that it lacks were deleted while nothing watched.
    pub(super) fn replace(&mut self, objects: Vec<PodObject>) {
        let mut kept: HashSet<_> = objects.into_iter().map(|object| self.put(object)).collect();
        kept.extend(self.deleted.iter().cloned());
        let missing: Vec<_> = self.by_uid.keys().filter(|uid| !kept.contains(*uid)).cloned().collect();
        missing.into_iter().for_each(|uid| self.delete(uid));
    }

    /// Adds or updates a pod, and returns its id.
    pub(super) fn put(&mut self, object: PodObject) -> String {
        let ObjectMeta { namespace, name, labels, .. } = &object.metadata;
        let has_too_many = (labels.len() > MAX_LABELS).then(|| format!("pod {namespace}/{name}"));
        let (uid, pod) = object.into_pod();
        // A static pod's mirror is made again under the same id.
        self.deleted.retain(|deleted| *deleted != uid);
        if self.by_uid.get(&uid).is_none_or(|known| **known != pod) {
            self.has_changed = true;
            if let (None, Some(subject)) = (self.by_uid.insert(uid.clone(), Arc::new(pod)), has_too_many) {
                self.note(
                    subject,
                    format!("its events get only the first {MAX_LABELS} of its labels, by name"),
                );
            }
        }
        uid
    }

    pub(super) fn delete(&mut self, uid: String) {
        let Some(pod) = self.by_uid.get_mut(&uid) else { return };
        Arc::make_mut(pod).has_ended = true;
        self.deleted.push_back(uid);
        if self.deleted.len() > KEPT_DELETED
            && let Some(oldest) = self.deleted.pop_front()
        {
            self.by_uid.remove(&oldest);
        }
    }

    pub(super) fn note(&mut self, subject: String, message: String) {
        if self.notices.len() < MAX_NOTICES {
            self.notices.push(Notice::new(NoticeKind::Note, subject, message));
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_changed || !self.notices.is_empty()
    }

    /// Moves the notices to `notices`, and returns whether any pod has changed since the last call.
    pub(super) fn take_news(&mut self, notices: &mut Vec<Notice>) -> bool {
        notices.append(&mut self.notices);
        std::mem::take(&mut self.has_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(uid: usize) -> PodObject {
        serde_json::from_value(serde_json::json!({ "metadata": { "uid": uid.to_string() } })).unwrap()
    }

    #[test]
    fn a_pod_that_a_list_lacks_has_ended_and_only_the_latest_such_are_kept() {
        let mut pods = Pods::default();
        for uid in 0..=KEPT_DELETED + 1 {
            pods.replace(vec![object(uid)]);
        }
        let has_ended = |pods: &Pods, uid: usize| pods.get(&uid.to_string()).map(|pod| pod.has_ended);
        assert_eq!(
            [0, 1, KEPT_DELETED + 1].map(|uid| has_ended(&pods, uid)),
            [None, Some(true), Some(false)]
        );
        pods.replace(vec![object(1)]);
        assert_eq!((has_ended(&pods, 1), pods.by_uid.len()), (Some(false), KEPT_DELETED + 1));
    }
}
