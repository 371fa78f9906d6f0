//! Has `cargo test` compile the manual's Rust samples.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/embedding-async.md")]
#[doc = include_str!("../docs/embedding-logs.md")]
#[doc = include_str!("../docs/embedding-testing.md")]
#[doc = include_str!("../docs/journal.md")]
#[doc = include_str!("../docs/kubernetes.md")]
#[doc = include_str!("../docs/parsing.md")]
#[doc = include_str!("../docs/routes.md")]
#[doc = include_str!("../docs/rules.md")]
#[doc = include_str!("../docs/tail.md")]
struct Manual;
