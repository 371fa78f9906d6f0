use std::panic::{AssertUnwindSafe, catch_unwind};

/// Calls an embedder's code.
///
/// # Errors
///
/// If it panics: `panicked: ` and the message.
#[inline]
pub fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("panicked: {message}")
    })
}
