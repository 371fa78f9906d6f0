//! Sources that listen: syslog, OTLP, the HTTP Event Collector, the Ingest API and Splunk's forwarder protocol.
//!
//! A [`Receiver`] runs its sockets on threads of its own, so the embedder needs no async runtime. It
//! acknowledges only what the pipeline has synced, and makes senders wait when the pipeline is behind.
//!
//! ```
//! use std::io::Write;
//! use fishweir_engine::Pipeline;
//! use fishweir_receivers::{Protocol, Receiver};
//!
//! # let state = tempfile::tempdir()?;
//! let receiver = Receiver::new(Protocol::SyslogTcp, "127.0.0.1:0");
//! let address = receiver.local_address();
//! let pipeline = Pipeline::builder(state.path()).source(receiver).spawn()?;
//!
//! let mut sender = std::net::TcpStream::connect(address.get().unwrap())?;
//! sender.write_all(b"<34>1 2026-12-30T10:15:02Z web1 su - - - failed for root\n")?;
//! drop(sender);
//! assert_eq!(pipeline.shutdown()?.events, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod memory;
#[doc(hidden)]
pub mod offline;
mod port;
mod queue;
mod receiver;
mod server;
mod settings;
mod syslog_lines;
mod token;
mod wire;

pub use fishweir_net::{Secret, SecretSource, Tls};
pub use port::Port;
pub use receiver::{LocalAddress, Receiver};
pub use settings::{Limits, Protocol};
pub use syslog_lines::SyslogLines;
pub use token::Token;
