//! Audit records from the Office 365 Management Activity API.

use std::time::Duration;

use chrono::{DateTime, Utc};
use fishweir_event::{Fault, FaultKind, Json, Metadata, NoticeKind, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::App;
use super::replies::{error_code, read_time};
use crate::cloud::{Request, RequestError, Service, each_page, encode};
use crate::fault::{misconfigured, temporary};
use crate::jobs::{Job, Output, Run, Window, Windows, cursor};

/// Seven days, minus the time that a run may take to ask for its oldest window.
const RETENTION: Duration = Duration::from_mins(7 * 24 * 60 - 15);
const LONGEST_WINDOW: Duration = Duration::from_hours(24);
const BLOB_LIMIT_BYTES: u64 = 256 << 20;
const ALREADY_SUBSCRIBED: &str = "AF20024";
/// The service requires this long between requests to start a subscription.
const START_INTERVAL: Duration = Duration::from_mins(15);
const START_TIMEOUT: Duration = Duration::from_mins(2);
/// The error codes for content that does not exist, and for content that has expired.
const GONE: [&str; 2] = ["AF20050", "AF20051"];
/// With this many blobs of one content type postponed, the service is taken to be failing, and that type waits.
const POSTPONED_LIMIT: usize = 20;

/// Reads a tenant's audit records, one event for each. It starts any subscription that is missing.
#[non_exhaustive]
pub struct Microsoft365 {
    /// Some of [`CONTENT_TYPES`](Self::CONTENT_TYPES). By default all but `DLP.All`, which needs a permission of
    /// its own.
    pub content_types: Vec<String>,
    /// The id against which requests are throttled: the tenant's by default.
    pub publisher_id: String,
    /// How time is read, by when records became available. By default the lag is a minute, the overlap four hours
    /// and the backfill a day.
    pub windows: Windows,
    tenant: String,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subscription {
    content_type: String,
    status: Option<String>,
}

/// A link to an array of records. It is also the stored form of a postponed blob.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blob {
    content_id: String,
    content_uri: String,
    content_created: String,
}

impl Microsoft365 {
    /// Every kind of content.
    pub const CONTENT_TYPES: &[&str] =
        &["Audit.AzureActiveDirectory", "Audit.Exchange", "Audit.SharePoint", "Audit.General", "DLP.All"];

    /// Reads the tenant of `app`, which needs the permission `ActivityFeed.Read`.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`], if an endpoint or a TLS setting cannot be used.
    pub fn new(app: &App) -> Result<Self, Fault> {
        Ok(Self {
            content_types: Self::CONTENT_TYPES[..4].iter().map(|&kind| kind.to_owned()).collect(),
            publisher_id: app.tenant.clone(),
            windows: Windows {
                lag: Duration::from_mins(1),
                overlap: Duration::from_hours(4),
                backfill: Duration::from_hours(24),
                retention: Some(RETENTION),
                ..Windows::default()
            },
            tenant: app.tenant.clone(),
            service: app.service("https://manage.office.com")?.limit_bytes(BLOB_LIMIT_BYTES),
        })
    }

    fn operation(&self, method: &'static str, name: &str) -> Request {
        let path = format!("/api/v1.0/{}/activity/feed/subscriptions/{name}", encode(&self.tenant));
        self.with_publisher(Request::new(method, path))
    }

    /// Adds the publisher id. The service's links lack it, and all callers without one share a single quota.
    fn with_publisher(&self, request: Request) -> Request {
        match request.url.to_ascii_lowercase().contains("publisheridentifier=") {
            true => request,
            false => request.query("PublisherIdentifier", &self.publisher_id),
        }
    }

    /// Starts a subscription. Within [`START_INTERVAL`] of the last try it fails instead of waiting, so that the
    /// other content types are read.
    fn subscribe(&self, kind: &str, out: &mut Output<'_>) -> Result<(), Fault> {
        let (key, now) = (format!("started/{}/{kind}", self.tenant), Timestamp::now());
        let asked = cursor::load(out.run(), &key)?.map(Timestamp::from_nanos);
        let waiting = "it has no subscription, and the service takes a request for one only every 15 minutes";
        // The distance is taken both ways, because the clock may have been set back.
        if let Some(asked) = asked.filter(|asked| now.since(*asked).max(asked.since(now)) < START_INTERVAL) {
            return Err(temporary(format!("{waiting}; the last was at {asked}")));
        }
        out.set_cursor(key, cursor::encode(&now.as_nanos())?);
        out.commit()?;
        let start = self.operation("POST", "start").query("contentType", kind);
        match self.service.clone().single_attempt(START_TIMEOUT).send(&start, out.run().stop()) {
            Err(error) if error.reply().is_some_and(|it| error_code(it) == ALREADY_SUBSCRIBED) => Ok(()),
            Err(RequestError::Throttled(fault, _)) => Err(fault.at(waiting)),
            Err(error) => Err(error.into()),
            Ok(_) => {
                let message = "there was no subscription, so one was started; it has no earlier records, and its \
                               first can take 12 hours";
                out.notice(NoticeKind::Note, kind, message);
                out.commit()
            }
        }
    }

    fn read_window(&self, kind: &str, window: &mut Window, out: &mut Output<'_>) -> Result<(), Fault> {
        let [start, end] = [window.start(), window.end()]
            .map(|time| DateTime::<Utc>::from(time).format("%Y-%m-%dT%H:%M:%S"));
        let first = self.operation("GET", "content").query("contentType", kind);
        let first = first.query("startTime", start).query("endTime", end);
        each_page(|link| {
            let request = link.map_or_else(|| first.clone(), |link| self.with_publisher(Request::get(link)));
            let reply = self.service.send(&request, out.run().stop())?;
            for blob in reply.json::<Vec<Blob>>()? {
                // The service selected it for this window, even if its own time lies outside.
                let created = read_time(&blob.content_created).unwrap_or_default();
                if window.is_unseen(created, blob.content_id.as_bytes()) {
                    self.read_or_postpone(kind, blob, window, out)?;
                }
            }
            Ok(reply.header("NextPageUri").or(reply.header("NextPageUrl")).map(str::to_owned))
        })?;
        Ok(())
    }

    /// The key prefix of a content type's postponed blobs.
    fn postponed(&self, kind: &str) -> String {
        format!("postponed/{}/{kind}/", self.tenant)
    }

    /// A blob that cannot be fetched is postponed to later runs, so that the blobs after it do not expire unread.
    fn read_or_postpone(
        &self,
        kind: &str,
        blob: Blob,
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let (run, prefix, id) = (out.run(), self.postponed(kind), &blob.content_id);
        let (key, created) =
            (format!("{prefix}{id}"), read_time(&blob.content_created).unwrap_or(window.start()));
        let was_postponed = run.cursor(&key).is_some();
        match self.read_blob(kind, &blob, created, window, out) {
            Ok(()) => {}
            Err(fault) if fault.kind() != FaultKind::Temporary => return Err(fault),
            Err(fault) if was_postponed && run.started().since(created) > RETENTION => {
                out.gap(kind, format_args!("the content {id} of {created} expired unread: {fault}"));
            }
            Err(fault) if !was_postponed && run.cursors(&prefix).len() >= POSTPONED_LIMIT => {
                return Err(fault);
            }
            Err(fault) => {
                let message = format!("the content {id} is left for the next run: {fault}");
                out.notice(NoticeKind::Failed, kind, message);
                out.set_cursor(key, cursor::encode(&Blob { content_created: created.to_string(), ..blob })?);
                window.checkpoint(out)?;
                // Commit now, because `Run::cursors` sees only committed cursors, and the limit is counted from it.
                return out.commit();
            }
        }
        if was_postponed {
            out.remove_cursor(key);
        }
        window.checkpoint(out)
    }

    fn read_kind(&self, kind: &str, out: &mut Output<'_>) -> Result<(), Fault> {
        let mut postponed = out.run().cursors(&self.postponed(kind));
        self.windows.read(&format!("{}/{kind}", self.tenant), out, |window, out| {
            for (_, saved) in postponed.drain(..) {
                let blob = cursor::decode(&saved)?;
                self.read_or_postpone(kind, blob, window, out)?;
            }
            self.read_window(kind, window, out)
        })
    }

    /// If it fails, it has output nothing.
    fn read_blob(
        &self,
        kind: &str,
        blob: &Blob,
        created: Timestamp,
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let Blob { content_id, content_uri, .. } = blob;
        let mut body =
            match self.service.send(&self.with_publisher(Request::get(content_uri)), out.run().stop()) {
                Ok(reply) => reply.body,
                Err(RequestError::Refused(_, reply)) if GONE.contains(&error_code(&reply).as_str()) => {
                    out.gap(kind, format_args!("the content {content_id} of {created} is no longer kept"));
                    return Ok(());
                }
                Err(error) => return Err(error.into()),
            };
        // In JSON, line breaks can only be white space. They are replaced so that each event is one line.
        body.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
        let mut records = Vec::new();
        if Json::read_array(body.trim_ascii(), |record| records.push(record.as_bytes())).is_none() {
            let message =
                format!("the content {content_id} is no JSON array, so it is delivered as one event");
            out.notice(NoticeKind::Failed, kind, message);
            records = vec![&body];
        }
        let mut scratch = Vec::new();
        for record in records {
            let time = creation_time(record, &mut scratch).unwrap_or(created);
            // Records that share an `Id` can differ, so only an exact copy is a repeat.
            let hash = xxh3_64(record);
            if window.is_unseen(time, &hash.to_le_bytes()) {
                out.push(hash, time, record);
            }
        }
        Ok(())
    }
}

fn creation_time(record: &[u8], scratch: &mut Vec<u8>) -> Option<Timestamp> {
    let mut time = None;
    Json::read_object(record, |name, value| {
        if name.as_bytes() == br#""CreationTime""# {
            time = value.string(scratch).and_then(|text| read_time(str::from_utf8(text).ok()?));
        }
    });
    time
}

impl Job for Microsoft365 {
    fn kind(&self) -> &str {
        "microsoft_365"
    }

    fn run(&self, run: &Run) -> Result<(), Fault> {
        if self.windows.slice > LONGEST_WINDOW {
            return Err(misconfigured("the service lists at most 24 hours at a time"));
        }
        let subscriptions: Vec<Subscription> =
            self.service.send(&self.operation("GET", "list"), run.stop())?.json()?;
        let is_enabled = |kind: &str| {
            let mut own = subscriptions.iter().filter(|it| it.content_type.eq_ignore_ascii_case(kind));
            own.any(|it| it.status.as_deref().is_some_and(|status| status.eq_ignore_ascii_case("enabled")))
        };
        run.each(&self.content_types, |kind, out| {
            out.begin(Metadata::new(&self.tenant, kind, "microsoft365:activity"));
            let subscribed = if is_enabled(kind) { Ok(()) } else { self.subscribe(kind, out) };
            subscribed.and_then(|()| self.read_kind(kind, out)).map_err(|fault| fault.at(kind))
        })?;
        self.windows.forget_stale(run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let blob = Blob { content_id: "i".into(), content_uri: "u".into(), content_created: "t".into() };
        assert_eq!(cursor::encode(&blob).unwrap(), [1, 1, b'i', 1, b'u', 1, b't']);
        assert_eq!(cursor::encode(&Timestamp::from_nanos(3).as_nanos()).unwrap(), [1, 6]);
    }
}
