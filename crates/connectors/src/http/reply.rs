//! An HTTP reply that has been read into memory.

use ureq::http::HeaderMap;

const EXCERPT_CHARS: usize = 300;

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    /// The header `name`, in any letter case.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The wait that `Retry-After` asks for, in seconds or until a date.
    #[cfg(any(cloud_source, feature = "bulk"))]
    pub(crate) fn retry_after(&self, now: fishweir_event::Timestamp) -> std::time::Duration {
        let text = self.header("retry-after").unwrap_or_default().trim();
        let date = || chrono::DateTime::parse_from_rfc2822(text).ok();
        let until = || Some(fishweir_event::Timestamp::from(date()?.to_utc()).since(now));
        text.parse().ok().map(std::time::Duration::from_secs).or_else(until).unwrap_or_default()
    }

    /// The body as JSON. The fault never quotes the body, which may hold secrets.
    #[cfg(cloud_source)]
    pub(crate) fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, fishweir_event::Fault> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            let message =
                format!("the reply is not the JSON that was expected, at line {line}, column {column}");
            crate::fault::temporary(message)
        })
    }

    /// The body as text, without `secrets`, which a server may repeat in an error.
    pub(crate) fn redacted(&self, secrets: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let text = String::from_utf8_lossy(&self.body).into_owned();
        secrets.into_iter().fold(text, |text, secret| text.replace(secret.as_ref(), "[secret]"))
    }

    /// The status and the start of the body, on one line.
    #[cfg(cloud_source)]
    pub(crate) fn excerpt(&self) -> String {
        self.status_with(&String::from_utf8_lossy(&self.body))
    }

    /// The status and the start of `text`, on one line.
    pub(crate) fn status_with(&self, text: &str) -> String {
        let line = text.trim().chars().take_while(|letter| !letter.is_control()).take(EXCERPT_CHARS);
        format!("HTTP {}: {}", self.status, line.collect::<String>())
    }
}
