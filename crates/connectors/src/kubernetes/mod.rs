//! The labels and owners of a node's pods, from the Kubernetes API.
//!
//! ```no_run
//! use fishweir_connectors::kubernetes::{ApiServer, PodWatch};
//! use fishweir_files::{Files, Kubernetes};
//!
//! let pods = PodWatch::new(ApiServer::in_cluster()?)?;
//! let logs = Files::new(Kubernetes::LOGS).kubernetes(Kubernetes::default().node("node-1").pods(pods));
//! # Ok::<(), fishweir_event::Fault>(())
//! ```

mod api;
mod objects;
mod pods;
mod watch;

pub use api::ApiServer;
pub use watch::PodWatch;
