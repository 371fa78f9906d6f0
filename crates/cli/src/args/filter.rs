use anyhow::Result;
use fishweir::Timestamp;
use fishweir::conditions::Condition;
use fishweir::query::UnseenFields;
use fishweir::store::Filter;

use super::time::parse_time;
use crate::exit::usage;

/// Chooses among stored events.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters (a NAME may be a glob, and may be repeated)")]
pub(crate) struct FilterArgs {
    /// Events at or after this: 2027-01-02T10:00:00Z, local '2027-01-02 10:00', 2027-01-02, today, or 2h (ago)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Events before this; a date means the start of that day
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Events from this file: its path, or the end of its path
    #[arg(long, value_name = "NAME")]
    source: Vec<String>,
    /// Events from this host
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Events of this sourcetype
    #[arg(long, value_name = "NAME")]
    sourcetype: Vec<String>,
    /// Events in this index
    #[arg(long, value_name = "NAME")]
    index: Vec<String>,
    /// Events whose text matches; (?i) in front ignores letter case
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Events that meet an SQL condition, such as "status >= 500 and path like '/api/%'"; repeatable
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    conditions: Vec<String>,
}

impl FilterArgs {
    pub(crate) fn filter(&self) -> Result<Filter> {
        if let (Some(since), Some(until)) = (self.since, self.until)
            && since >= until
        {
            return Err(usage(format_args!("--since ({since}) must be earlier than --until ({until})")));
        }
        let mut filter = self.since.into_iter().fold(Filter::new(), Filter::since);
        filter = self.until.into_iter().fold(filter, Filter::until);
        filter = self.source.iter().fold(filter, |filter, name| by_source(filter, name));
        filter = self.host.iter().map(String::as_str).fold(filter, Filter::host);
        filter = self.sourcetype.iter().map(String::as_str).fold(filter, Filter::sourcetype);
        filter = self.index.iter().map(String::as_str).fold(filter, Filter::index);
        filter = self.conditions()?.into_iter().fold(filter, Filter::condition);
        self.grep.iter().map(String::as_str).try_fold(filter, Filter::grep).map_err(|error| {
            // The lines before the last draw the pattern.
            let cause = error.to_string();
            usage(format_args!("--grep: {}", cause.rsplit("\nerror: ").next().unwrap_or(&cause)))
        })
    }

    /// The fields that `--where` names.
    pub(crate) fn fields(&self) -> Result<UnseenFields> {
        Ok(UnseenFields::new(self.conditions()?.iter().flat_map(Condition::names)))
    }

    fn conditions(&self) -> Result<Vec<Condition>> {
        let parsed = self.conditions.iter().map(|text| text.parse::<Condition>());
        parsed.collect::<Result<_, _>>().map_err(|error| usage(format_args!("--where: {error}")))
    }

    pub(crate) fn grep(&self) -> Option<&str> {
        self.grep.as_deref()
    }
}

/// Events carry a file's real, absolute path, which is seldom what people type.
fn by_source(filter: Filter, name: &str) -> Filter {
    let filter = filter.source(name);
    let filter = if name.starts_with('/') { filter } else { filter.source(&format!("*/{name}")) };
    match std::fs::canonicalize(name) {
        Ok(folder) if folder.is_dir() => filter.source(&folder.join("*").to_string_lossy()),
        Ok(file) => filter.source(&file.to_string_lossy()),
        Err(_) => filter,
    }
}
