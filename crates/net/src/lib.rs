//! What every network source and destination of fishweir configures in the same way: [`Tls`] and [`Secret`]s.
//! The modules hold what both ends of a protocol share.
//!
//! ```
//! use fishweir_net::Secret;
//!
//! let token = Secret::new("s3cr3t")?;
//! assert!(token.matches(b"s3cr3t"));
//! assert_eq!(format!("{token:?}"), "Secret(..)");
//! # Ok::<(), fishweir_net::SecretError>(())
//! ```

mod fingerprint;
pub mod otlp;
pub mod protobuf;
mod secret;
mod tls;
mod verifier;

pub use fingerprint::{Fingerprint, FingerprintError};
pub use secret::{Secret, SecretError, SecretSource};
pub use tls::{Tls, TlsError};

// These two, `Tls::server` and `Tls::client` are hidden because they expose rustls's types, which change with
// its releases. They are for the other crates of fishweir.
#[doc(hidden)]
pub use rustls;
#[doc(hidden)]
pub use tls::crypto;
