use std::fmt;
use std::path::Path;
use std::str::FromStr;

use fishweir_event::Timestamp;
use fishweir_store::{Damage, Filter, StoreReader};
use rusqlite::Connection;

use crate::column::{self, Column, Content};
use crate::load::Load;
use crate::plan::{Plan, Table, table_name};
use crate::rewrite::quoted_name;
use crate::shortcut::{Shortcut, WEIGHT};
use crate::syntax::QUOTES;
use crate::translate::qualified;
use crate::{QueryError, UnseenFields, Value, functions};

const MAX_BYTES: usize = 1 << 20;
const MAX_COLUMNS: usize = 500;
/// What is over this goes to temporary files.
const CACHE_KIB: usize = 32 << 10;

/// A `select` that has been checked, and can be run on any store.
#[derive(Clone)]
pub struct Query {
    text: String,
    plan: Plan,
    /// The columns that it names, which every one of its tables has.
    columns: Vec<Column>,
    titles: Vec<String>,
}

impl FromStr for Query {
    type Err = QueryError;

    fn from_str(text: &str) -> Result<Self, QueryError> {
        if text.len() > MAX_BYTES {
            return Err(QueryError::at(text, 0, "it is longer than 1 MiB", "split it into several queries"));
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut query =
            Self { text: text.to_owned(), plan: Plan::new(text)?, columns: Vec::new(), titles: Vec::new() };
        if query.plan.selects_all {
            column::ALL.into_iter().try_for_each(|name| query.add_column(name, 0))?;
        }
        // SQLite would take these for a row's own number, and not report them as missing.
        for own in ["rowid", "oid", "_rowid_"] {
            let named = query.plan.names.iter().find(|(name, _)| name.eq_ignore_ascii_case(own)).cloned();
            named.into_iter().try_for_each(|(name, offset)| query.add_column(&name, offset))?;
        }
        query.find_columns()?;
        query.check_letter_case()?;
        Ok(query)
    }
}

impl Query {
    /// Reads what is committed in the state folder now. It writes nothing there, and a pipeline may be running.
    ///
    /// # Errors
    ///
    /// If the store cannot be read, or the temporary folder cannot hold the columns.
    pub fn run(&self, state_dir: impl AsRef<Path>) -> Result<Answer, QueryError> {
        let (state_dir, now) = (state_dir.as_ref(), Timestamp::now());
        let open = |table: &Table| {
            let conditions = table.conditions.iter().map(|condition| condition.clone().with_now(now));
            StoreReader::open(state_dir, conditions.fold(Filter::new(), Filter::condition))
        };
        let readers = self.plan.tables.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let database = open_database().map_err(QueryError::failed)?;
        self.create_tables(&database).map_err(QueryError::failed)?;
        let (mut unseen, mut damage) = (self.fields(), Vec::new());
        for (number, (table, reader)) in self.plan.tables.iter().zip(readers).enumerate() {
            let (columns, shortcut) = (&self.columns_of(table), self.plan.shortcut);
            let load = Load { reader, columns, shortcut, unseen: &mut unseen, damage: &mut damage };
            load.into_table(&database, &table_name(number))?;
        }
        let hint = unseen.hint(state_dir)?;
        Ok(Answer {
            database,
            sql: self.plan.rewritten.sql.clone(),
            titles: self.titles.clone(),
            hint,
            damage,
        })
    }

    /// Asks SQLite which names are columns of `events`, since only it knows which are aliases. It reports one
    /// missing column each time.
    fn find_columns(&mut self) -> Result<(), QueryError> {
        let database = open_database().map_err(QueryError::failed)?;
        loop {
            self.create_tables(&database).map_err(QueryError::failed)?;
            let (message, offset) = match database.prepare(&self.plan.rewritten.sql) {
                Ok(statement) if !statement.readonly() || statement.parameter_count() > 0 => {
                    return Err(QueryError::at(&self.text, 0, "it writes, or has a parameter", QUOTES));
                }
                Ok(statement) => {
                    // Versions of rusqlite differ in what `column_names` returns.
                    let names = (0..statement.column_count()).flat_map(|at| statement.column_name(at));
                    self.titles = names.map(|name| self.title(name)).collect();
                    return Ok(());
                }
                Err(rusqlite::Error::SqlInputError { msg, offset, .. }) => {
                    (msg, usize::try_from(offset).ok())
                }
                Err(error) => (error.to_string(), None),
            };
            let offset = offset.map_or(self.text.len(), |offset| self.plan.rewritten.original_offset(offset));
            let missing = message.strip_prefix("no such column: ");
            let missing =
                missing.map(|name| qualified(name, &self.plan.table_aliases).map_or(name, |(_, rest)| rest));
            match missing.filter(|name| self.columns.iter().all(|column| column.name != *name)) {
                Some(name) => self.add_column(name, offset)?,
                None => return Err(QueryError::at(&self.text, offset, &message, hint_for(&message))),
            }
        }
    }

    fn add_column(&mut self, name: &str, offset: usize) -> Result<(), QueryError> {
        let refuse = |cause: &str, hint: &str| QueryError::at(&self.text, offset, cause, hint);
        if self.columns.len() == MAX_COLUMNS {
            return Err(refuse(
                &format!("it names more than {MAX_COLUMNS} fields"),
                "select fields to get all",
            ));
        }
        self.columns.push(Column::named(name).map_err(|error| refuse(error.cause(), error.hint()))?);
        Ok(())
    }

    /// `Status` and `status` are two fields, but SQLite would take them for one column.
    fn check_letter_case(&self) -> Result<(), QueryError> {
        for (name, offset) in &self.plan.names {
            if let Some(other) =
                self.columns.iter().find(|it| it.name != *name && it.name.eq_ignore_ascii_case(name))
            {
                let hint = format!("spell them alike, or write fields.{name} for another field");
                let is_alias = self.text[..*offset].trim_end().to_ascii_lowercase().ends_with(" as");
                if !is_alias {
                    let cause = format!("{name} and {} differ only in letter case", other.name);
                    return Err(QueryError::at(&self.text, *offset, cause, hint));
                }
            }
        }
        Ok(())
    }

    fn title(&self, name: &str) -> String {
        let mut computed = self.plan.tables.iter().flat_map(|table| &table.computed);
        match computed.find(|column| column.name == name) {
            Some(Column { content: Content::Condition { text, .. }, .. }) => text.clone(),
            _ => self.plan.rewritten.original_title(name, &self.text).to_owned(),
        }
    }

    fn columns_of(&self, table: &Table) -> Vec<Column> {
        let mut columns: Vec<_> = self.columns.iter().chain(&table.computed).cloned().collect();
        // A table needs a column, even to be counted.
        if columns.is_empty() {
            columns.extend(Column::named("text(index)"));
        }
        columns
    }

    fn create_tables(&self, database: &Connection) -> rusqlite::Result<()> {
        self.plan.tables.iter().enumerate().try_for_each(|(number, table)| {
            let mut names: Vec<_> =
                self.columns_of(table).iter().map(|column| quoted_name(&column.name)).collect();
            names.extend((self.plan.shortcut == Shortcut::MergeEqualRows).then(|| WEIGHT.to_owned()));
            let (table, names) = (table_name(number), names.join(", "));
            database.execute_batch(&format!("drop table if exists {table}; create table {table} ({names})"))
        })
    }

    fn fields(&self) -> UnseenFields {
        let tables = self.plan.tables.iter();
        let in_columns = self.columns.iter().chain(tables.clone().flat_map(|table| &table.computed));
        let in_conditions =
            tables.flat_map(|table| &table.conditions).flat_map(|condition| condition.names());
        UnseenFields::new(in_columns.flat_map(Column::names).chain(in_conditions))
    }
}

/// Leaves out the text, which may hold a secret.
impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").finish_non_exhaustive()
    }
}

fn hint_for(message: &str) -> &'static str {
    match message {
        _ if message.starts_with("no such table") => "the store is the table events",
        _ if message.starts_with("no such column") => {
            "select it from events, or in the query that this one reads"
        }
        _ if message.contains("function") => {
            "use SQLite's functions, those of conditions, bucket or percentile"
        }
        _ => QUOTES,
    }
}

/// With no name, SQLite keeps a database in memory, and spills it to a private file that is already deleted.
fn open_database() -> rusqlite::Result<Connection> {
    let database = Connection::open("")?;
    database.execute_batch(&format!("pragma page_size = 16384; pragma cache_size = -{CACHE_KIB}; begin"))?;
    functions::register(&database)?;
    Ok(database)
}

/// The events that a query needs, loaded. The rest of its work is done as the rows are taken.
pub struct Answer {
    database: Connection,
    sql: String,
    titles: Vec<String>,
    hint: Option<String>,
    damage: Vec<Damage>,
}

impl Answer {
    /// Each column's alias, or else its text in the query.
    pub fn columns(&self) -> &[String] {
        &self.titles
    }

    /// A message, if the query names a field that no event seems to have.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// The parts of the store that could not be read. Their events are missing from the answer.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Calls `each` with every row, in order.
    ///
    /// # Errors
    ///
    /// The first error of `each`, or [`QueryError::Failed`].
    pub fn for_each_row<E: From<QueryError>>(
        &self,
        mut each: impl FnMut(&[Value<'_>]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut statement = self.database.prepare(&self.sql).map_err(QueryError::failed)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(QueryError::failed)? {
            let values = (0..self.titles.len()).map(|column| row.get_ref(column).map(Value::of));
            each(&values.collect::<Result<Vec<_>, _>>().map_err(QueryError::failed)?)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("columns", &self.titles).finish_non_exhaustive()
    }
}
