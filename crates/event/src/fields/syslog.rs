//! Syslog lines as fields, whether a daemon wrote them to a file or a sender framed them.

use super::builder::FieldBuilder;
use crate::time::StampParser;
use crate::{Span, SyslogHeader, Timestamp};

pub(super) const NAMES: [&str; 7] = ["facility", "severity", "host", "app", "pid", "msgid", "message"];

pub(super) fn read(
    parser: &mut StampParser,
    text: &[u8],
    names: &[Span],
    builder: &mut FieldBuilder<'_>,
) -> Option<()> {
    // The event already has its time, so the timestamp only has to be recognised and skipped.
    let header = SyslogHeader::read(text, |stamp| parser.begins_with_stamp(stamp).then(Timestamp::default));
    if header.has_priority {
        for (&name, (_, value)) in names.iter().zip([header.facility(), header.severity()]) {
            let value = builder.add(value.as_bytes());
            builder.text(name, value)?;
        }
    } else {
        header.time?;
    }
    for (&name, value) in
        names.iter().skip(2).zip([header.host, header.app, header.pid, header.msgid, header.body()])
    {
        if !value.is_empty() {
            builder.text(name, builder.span(value))?;
        }
    }
    for (id, name, value) in header.parameters() {
        let name = builder.add_with(|out| out.extend([id, b".", name].into_iter().flatten()));
        let value = builder.add_with(|out| out.extend(SyslogHeader::unescaped(value).flatten()));
        builder.text(name, value)?;
    }
    Some(())
}
