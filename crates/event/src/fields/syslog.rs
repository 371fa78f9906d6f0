//! Syslog lines as fields, whether a daemon wrote them to a file or a sender framed them.

use super::found::Found;
use crate::time::Reader;
use crate::{Span, SyslogHeader, Timestamp};

pub(super) const NAMES: [&str; 7] = ["facility", "severity", "host", "app", "pid", "msgid", "message"];

pub(super) fn read(reader: &mut Reader, text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
    // The event has its time already, so only where the stamp lies matters here.
    let header = SyslogHeader::read(text, |stamp| reader.begins_with_stamp(stamp).then(Timestamp::default));
    if header.has_priority {
        for (&name, (_, value)) in names.iter().zip(header.levels()) {
            let value = found.add(value.as_bytes());
            found.text(name, value)?;
        }
    } else {
        header.time?;
    }
    for (&name, value) in
        names.iter().skip(2).zip([header.host, header.app, header.pid, header.msgid, header.body])
    {
        if !value.is_empty() {
            found.text(name, found.span(value))?;
        }
    }
    for (id, name, value) in header.parameters() {
        let name = found.add_with(|out| out.extend([id, b".", name].into_iter().flatten()));
        let value = found.add_with(|out| out.extend(SyslogHeader::unescaped(value).flatten()));
        found.text(name, value)?;
    }
    Some(())
}
