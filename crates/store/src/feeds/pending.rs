//! Shows records as they will be once a pipeline has taken the operators' commands.

use std::collections::HashMap;

use fishweir_entities::{Command, FeedKey, FeedRecord};
use rusqlite::{Connection, Result};

use crate::state::feeds;

pub(super) struct PendingCommands<'a> {
    connection: &'a Connection,
    by_feed: HashMap<FeedKey, Vec<Command>>,
    /// The sources and hosts that have been looked up, with their commands applied.
    parents: HashMap<FeedKey, Option<FeedRecord>>,
}

impl<'a> PendingCommands<'a> {
    pub(super) fn load(connection: &'a Connection) -> Result<Self> {
        let mut by_feed = HashMap::<_, Vec<_>>::new();
        for (_, command) in feeds::commands(connection, 0)? {
            by_feed.entry(command.feed.clone()).or_default().push(command);
        }
        Ok(Self { connection, by_feed, parents: HashMap::new() })
    }

    /// The saved record of `key`, with the commands applied.
    pub(super) fn find(&mut self, key: &FeedKey) -> Result<Option<FeedRecord>> {
        feeds::record(self.connection, key)?.map_or(Ok(None), |record| self.apply(record))
    }

    /// Applies the commands for `record` and for its parents. It returns nothing if one of them forgets it.
    pub(super) fn apply(&mut self, mut record: FeedRecord) -> Result<Option<FeedRecord>> {
        if self.by_feed.is_empty() {
            return Ok(Some(record));
        }
        let parents =
            record.key().parents().filter(|keys| keys.iter().any(|key| self.by_feed.contains_key(key)));
        if let Some(keys) = &parents {
            for key in keys {
                if !self.parents.contains_key(key) {
                    let parent = self.find(key)?;
                    self.parents.insert(key.clone(), parent);
                }
                if self.parents[key].is_none() && self.by_feed.contains_key(key) {
                    return Ok(None);
                }
            }
            record.inherit(keys.each_ref().map(|key| self.parents[key].as_ref()));
        }
        let is_kept =
            self.by_feed.get(record.key()).into_iter().flatten().all(|command| record.apply(command));
        Ok(is_kept.then_some(record))
    }
}
