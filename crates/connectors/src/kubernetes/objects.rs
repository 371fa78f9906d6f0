//! What is used of the API's answers. The rest, such as a pod's environment, is passed over and never kept.

use std::collections::BTreeMap;

use fishweir_files::{Owner, Pod};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// A label is stored with any number of events, so many would amplify the logs. One has at most 380 bytes.
pub(super) const MAX_LABELS: usize = 128;

#[derive(Deserialize)]
pub(super) struct PodList {
    pub(super) metadata: ObjectMeta,
    pub(super) items: Option<Vec<PodObject>>,
}

/// The type of a line of a watch, which says what its object is.
#[derive(Deserialize)]
pub(super) struct EventType {
    #[serde(rename = "type")]
    pub(super) name: String,
}

#[derive(Deserialize)]
pub(super) struct Event<T> {
    pub(super) object: T,
}

/// The object of an `ERROR`.
#[derive(Deserialize)]
pub(super) struct Status {
    pub(super) code: u16,
}

#[derive(Deserialize)]
pub(super) struct PodObject {
    pub(super) metadata: ObjectMeta,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    restart_count: u32,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    terminated: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ObjectMeta {
    pub(super) resource_version: String,
    pub(super) namespace: String,
    pub(super) name: String,
    uid: String,
    pub(super) labels: BTreeMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// The API has only a mirror of a static pod, with an id of its own. The logs go by this one.
    #[serde(rename = "kubernetes.io/config.mirror")]
    static_uid: Option<String>,
}

#[derive(Deserialize)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: Option<bool>,
}

impl PodObject {
    /// The id in the path of its logs, and the pod.
    pub(super) fn into_pod(self) -> (String, Pod) {
        let ObjectMeta { uid, labels, annotations, owner_references, .. } = self.metadata;
        let controller = owner_references.into_iter().find(|owner| owner.controller == Some(true));
        let PodStatus { phase, init_container_statuses, container_statuses } = self.status;
        let containers = init_container_statuses.into_iter().chain(container_statuses);
        let terminated =
            containers.filter(|it| it.state.terminated.is_some()).map(|it| (it.name, it.restart_count));
        let pod = Pod {
            terminated: terminated.collect(),
            owner: controller.map(|OwnerReference { kind, name, .. }| Owner { kind, name }),
            labels: labels.into_iter().take(MAX_LABELS).collect(),
            has_ended: matches!(phase.as_str(), "Succeeded" | "Failed"),
        };
        (annotations.static_uid.unwrap_or(uid), pod)
    }
}
