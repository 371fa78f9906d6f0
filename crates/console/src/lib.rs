//! The web console, JSON API and Prometheus metrics of a fishweir pipeline.
//!
//! A [`Console`] works on a state folder, whether the pipeline runs in this process, in another or not at
//! all. It has threads of its own, so the caller needs no async runtime.
//!
//! ```
//! use fishweir_console::Console;
//!
//! # let dir = tempfile::tempdir()?;
//! let console = Console::new(&dir).address("127.0.0.1:0".parse()?).spawn()?;
//! println!("the console is at {}", console.url());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod api;
mod assets;
mod console;
mod health;
mod metrics;
mod rates;
mod reply;
mod routes;
mod server;
mod token;

pub use console::{Console, ConsoleError, RunningConsole};
pub use fishweir_net::{Secret, SecretSource};
