//! The safeguards' part of `status`.

use anyhow::Result;
use fishweir::store::{Ledger, StateReader};
use fishweir::{InputStatus, QueueStatus, SafeguardStatus};
use serde_json::{Value, json};

use super::Column::{Left, Right};
use super::Table;
use super::text::{count, size};

pub(crate) struct Safeguards {
    /// Absent before the first run.
    status: Option<SafeguardStatus>,
    stored_events: u64,
    stored_bytes: u64,
}

fn state(is_full: bool) -> &'static str {
    if is_full { "full" } else { "normal" }
}

fn cores(millicores: u32) -> f64 {
    f64::from(millicores) / 1000.0
}

impl Safeguards {
    pub(crate) fn read(state: &StateReader) -> Result<Self> {
        let (stored_events, stored_bytes) = state.stored()?;
        Ok(Self { status: SafeguardStatus::read(state)?, stored_events, stored_bytes })
    }

    pub(crate) fn is_store_full(&self) -> bool {
        self.status.as_ref().and_then(SafeguardStatus::store_shortage).is_some()
    }

    pub(crate) fn object(&self, ledger: &Ledger) -> Value {
        let Some(status) = &self.status else { return Value::Null };
        let input = |it: &InputStatus| json!({ "name": it.input, "eps": it.eps, "limit": it.limit, "limit_by": it.limit_by, "action": it.action, "held": it.is_held });
        let queue = |it: &QueueStatus| {
            json!({
                "state": state(it.shortage.is_some()),
                "cause": it.shortage.map(|shortage| shortage.to_string()),
                "stored_events": self.stored_events,
                "stored_bytes": self.stored_bytes,
                "evicted_events": status.evicted_events,
                "limit_events": it.limit_events,
                "limit_bytes": it.limit_bytes,
                "reserve_bytes": it.reserve_bytes,
                "when_full": it.when_full,
            })
        };
        let caches = status.transfer_caches.iter().map(|(name, it)| {
            json!({ "name": name, "state": state(it.is_full), "pending": queued(ledger, name), "limit": it.limit })
        });
        json!({
            "governor": {
                "state": status.governor,
                "eps": status.eps,
                "eps_threshold": status.eps_threshold,
                "cpu_used_cores": status.cpu.map(|cpu| cores(cpu.used_millicores)),
                "cpu_share_cores": status.cpu.map(|cpu| cores(cpu.share_millicores)),
                "window_s": status.window.as_secs_f64(),
                "sources": status.inputs.iter().map(input).collect::<Value>(),
            },
            "queue": status.queue.as_ref().map(queue),
            "transfer_caches": caches.collect::<Value>(),
        })
    }

    pub(crate) fn table(&self, ledger: &Ledger) -> Table {
        let mut table = Table::new(&[
            Left("SAFEGUARD"),
            Left("STATE"),
            Right("NOW"),
            Right("LIMIT"),
            Left("AT THE LIMIT"),
        ]);
        let Some(status) = &self.status else { return table };
        let rate = |eps| format!("{}/s", count(eps, "event"));
        let threshold =
            status.eps_threshold.map_or(if status.cpu.is_some() { "auto" } else { "off" }.to_owned(), rate);
        table.row(&[&"EPS governor", &status.governor, &rate(status.eps), &threshold]);
        if let Some(cpu) = status.cpu {
            let [used, share] =
                [cpu.used_millicores, cpu.share_millicores].map(|it| format!("{:.2} cores", cores(it)));
            table.row(&[&"  processor time", &"", &used, &share]);
        }
        for it in status.inputs.iter().filter(|it| it.limit.is_some() || it.is_held) {
            let each = it.limit_by.as_ref().map(|key| format!(" for each {key}")).unwrap_or_default();
            let limit = it.limit.map(|limit| format!("{limit}{each}")).unwrap_or_default();
            let state = if it.is_held { "held" } else { "normal" };
            table.row(&[&format_args!("  {}", it.input), &state, &rate(it.eps), &limit, &it.action]);
        }
        if let Some(it) = &status.queue {
            let (now, limit) = match (it.limit_events, it.limit_bytes) {
                (Some(limit), _) => (count(self.stored_events, "event"), count(limit, "event")),
                (None, limit) => (
                    size(self.stored_bytes).to_string(),
                    limit.map_or("none".to_owned(), |it| size(it).to_string()),
                ),
            };
            let action =
                it.shortage.map_or(it.when_full.to_string(), |why| format!("{}; {why}", it.when_full));
            table.row(&[&"event queue", &state(it.shortage.is_some()), &now, &limit, &action]);
        }
        if status.evicted_events > 0 {
            table.row(&[&"  copies removed for room", &"", &count(status.evicted_events, "event")]);
        }
        for (name, it) in &status.transfer_caches {
            let [now, limit] = [queued(ledger, name), it.limit].map(|records| count(records, "event"));
            table.row(&[
                &format_args!("transfer cache of {name}"),
                &state(it.is_full),
                &now,
                &limit,
                &"wait",
            ]);
        }
        table
    }
}

fn queued(ledger: &Ledger, destination: &str) -> u64 {
    ledger.destinations.get(destination).map_or(0, |counts| counts.queued())
}
