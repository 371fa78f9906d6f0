//! Reads files as the logs of containers.

use std::sync::Arc;

use fishweir_event::StreamId;
use fishweir_event::source::Start;

use super::Files;
use super::context::Context;
use crate::containers::{Containers, Runtime};
use crate::local::host_name;
use crate::{Docker, Kubernetes};

impl Files {
    /// Reads the files as the logs of a node's pods.
    ///
    /// Lines are unwrapped, and stack traces joined. The sourcetype is the container, and the host is the node. The fields
    /// `kubernetes.namespace`, `.pod`, `.container` and `.workload` come from the path. In a pipeline, feeds are by
    /// workload, and one whose pods have all ended is not late.
    ///
    /// ```
    /// use fishweir_files::{Files, Kubernetes};
    ///
    /// let pods = Files::new(Kubernetes::LOGS).kubernetes(Kubernetes::default().node("node-1"));
    /// ```
    #[must_use]
    pub fn kubernetes(self, kubernetes: Kubernetes) -> Self {
        self.of_containers(Runtime::Kubernetes(kubernetes))
    }

    /// Reads the `json-file` logs in the folders of Docker's containers, which are usually in [`Docker::LOGS`].
    ///
    /// Lines are unwrapped, and stack traces joined. The sourcetype is the container's name. The fields are
    /// `docker.container`, `.container_id` and `.image`, and each record's `attrs`. In a pipeline, feeds are by container,
    /// and one that has stopped is not late. Any [`include`](Self::include) must come before this.
    #[must_use]
    pub fn docker(mut self) -> Self {
        if self.own.include.is_empty() {
            self = self.include(Docker::LOG_NAMES);
        }
        // These hold the container's environment and its secrets, so no include may bring them in.
        self.exclude("*.json").exclude(".tmp-*").exclude("mounts").of_containers(Runtime::Docker)
    }

    /// Leaves out the pod or Docker container that this process runs in, which it knows by its host name. A program that
    /// prints what it reads needs this, or it would read that again without end. It must come after
    /// [`kubernetes`](Self::kubernetes) or [`docker`](Self::docker), and does nothing for other files.
    #[must_use]
    pub fn exclude_own_container(self) -> Self {
        let glob = self.own.containers.as_ref().and_then(|it| it.own_folder(&host_name()));
        glob.into_iter().fold(self, Self::exclude)
    }

    fn of_containers(mut self, runtime: Runtime) -> Self {
        self.own.containers = Some(Arc::new(Containers::new(runtime)));
        let decoding = std::mem::take(&mut self.own.decoding);
        self.decoding(decoding)
    }

    /// Only reading does this, since it may contact a server. A probe or a plan does not.
    pub(super) fn start_containers(&self, start: &Start) {
        self.descriptions().flat_map(|it| &it.containers).for_each(|containers| containers.start(start));
    }
}

impl Context {
    /// Whether the container that wrote the stream `id` is known to have stopped, if it is a container's.
    pub(super) fn has_container_stopped(&self, id: StreamId) -> Option<bool> {
        let (stream, record) = self.get(id)?;
        Some(self.inputs[stream.input?].description.containers.as_ref()?.has_stopped(record.path()))
    }

    /// Has the streams of `input` labelled afresh, if more is now known of its containers.
    pub(super) fn refresh_labels(&mut self, input: usize) {
        let containers = &self.inputs[input].description.containers;
        if containers.as_ref().is_some_and(|containers| containers.poll(&mut self.changes.notices)) {
            self.streams.values_mut().filter(|it| it.input == Some(input)).for_each(|it| it.metadata = None);
        }
    }
}
