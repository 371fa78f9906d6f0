//! The format in `{time:FORMAT}`.

use std::fmt;
use std::time::Duration;

use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use chrono::{DateTime, Utc};
use fishweir_event::Timestamp;

#[derive(Clone)]
pub(crate) struct TimeFormat {
    /// None of them needs a time zone, for whose name chrono would allocate.
    items: Vec<Item<'static>>,
}

impl TimeFormat {
    /// Returns `None` if a `%` code is unknown, or there is none.
    pub(crate) fn new(format: &str) -> Option<Self> {
        let mut items = Vec::new();
        for item in StrftimeItems::new(format).parse_to_owned().ok()? {
            let (epoch, only, mut text) = (DateTime::UNIX_EPOCH, [&item], String::new());
            if item == Item::Fixed(Fixed::RFC3339) {
                items.extend(StrftimeItems::new("%Y-%m-%dT%H:%M:%S%.f+00:00"));
            } else if epoch.naive_utc().format_with_items(only.into_iter()).write_to(&mut text).is_ok() {
                items.push(item);
            } else {
                epoch.format_with_items(only.into_iter()).write_to(&mut text).ok()?;
                items.push(Item::OwnedLiteral(text.into()));
            }
        }
        Some(Self { items }).filter(|format| format.unit().is_some())
    }

    /// The finest unit that it shows. Anything longer than a day counts as a day.
    pub(crate) fn unit(&self) -> Option<Duration> {
        use Fixed::{LongMonthName, LongWeekdayName, LowerAmPm, ShortMonthName, ShortWeekdayName, UpperAmPm};
        let units = self.items.iter().filter_map(|item| {
            Some(Duration::from_secs(match item {
                Item::Numeric(Numeric::Hour | Numeric::Hour12, _) | Item::Fixed(LowerAmPm | UpperAmPm) => {
                    3600
                }
                Item::Numeric(Numeric::Minute, _) => 60,
                Item::Numeric(Numeric::Second | Numeric::Timestamp, _) => 1,
                Item::Numeric(Numeric::Nanosecond, _) => return Some(Duration::from_nanos(1)),
                Item::Numeric(..)
                | Item::Fixed(ShortMonthName | LongMonthName | ShortWeekdayName | LongWeekdayName) => 86_400,
                Item::Fixed(_) => return Some(Duration::from_nanos(1)),
                _ => return None,
            }))
        });
        units.min()
    }

    pub(crate) fn write(&self, time: Timestamp, out: &mut Vec<u8>) {
        let time = DateTime::<Utc>::from(time).naive_utc();
        // `new` has tried every item.
        let _ = time.format_with_items(self.items.iter()).write_to(&mut Appender(out));
    }
}

struct Appender<'a>(&'a mut Vec<u8>);

impl fmt::Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
