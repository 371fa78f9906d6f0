//! Creates the default table, and checks that a table is fit for inserts.

use fishweir_event::{Fault, FaultKind, Notice, NoticeKind};

use super::Table;
use super::session::Session;
use super::table::{Part, quoted};

const IS_THE_TABLE: &str = "database = if({database:String} = '', currentDatabase(), {database:String})";
/// How many blocks the default table remembers for deduplication: about half an hour of inserts at a million
/// events a second.
const WINDOW: u32 = 100_000;
/// The first version with deduplication tokens.
const OLDEST_SUPPORTED: (u32, u32) = (22, 2);
/// The first version that converts the columns of a `Native` block to a table's types, which the default table needs.
const FIRST_WITH_CONVERSION: (u32, u32) = (23, 3);

/// The statement that makes the default table, if there is none of that name.
pub(super) fn create_statement(table: &Table) -> String {
    let columns = &table.columns;
    let definition = |(part, name): (Part, &str)| {
        let (stored_type, codec) = match part {
            Part::Time | Part::Received | Part::Position => (part.sent_type(), "Delta, ZSTD(1)"),
            Part::Fields => ("Map(LowCardinality(String), String)", "ZSTD(1)"),
            _ => (part.sent_type(), "ZSTD(1)"),
        };
        format!("{} {stored_type} CODEC({codec})", quoted(name))
    };
    let mut definitions: Vec<_> = columns.present().map(definition).collect();
    if !columns.stream.is_empty() && !columns.position.is_empty() {
        let (stream, position) = (quoted(&columns.stream), quoted(&columns.position));
        definitions.push(format!(
            "id String ALIAS concat(leftPad(lower(hex({stream})), 16, '0'), '-', toString({position}))"
        ));
    }
    let key = [&columns.index, &columns.sourcetype, &columns.host, &columns.time];
    let key: Vec<_> = key.into_iter().filter(|name| !name.is_empty()).map(|name| quoted(name)).collect();
    // Partition by arrival, so that an insert of old or misdated events still makes one part.
    let partition = match columns.received.as_str() {
        "" => String::new(),
        received => format!("PARTITION BY toDate({})", quoted(received)),
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {} ({}) ENGINE = MergeTree {partition} ORDER BY tuple({}) SETTINGS \
         non_replicated_deduplication_window = {WINDOW}, fsync_after_insert = 1, fsync_part_directory = 1",
        table.sql(),
        definitions.join(", "),
        key.join(", "),
    )
}

/// Checks that `table` exists with every column, creating it first if `create` is set and it is missing. Returns
/// a notice if the table, or a view of it, does not deduplicate.
pub(super) fn check(session: &Session, table: &Table, create: bool) -> Result<Option<Notice>, Fault> {
    let parameters = [
        ("database".to_owned(), table.database.clone().unwrap_or_default()),
        ("table".to_owned(), table.name.clone()),
    ];
    let describe = || {
        let sql = format!("SELECT engine, engine_full FROM system.tables WHERE {IS_THE_TABLE}");
        session.select::<2>(&(sql + " AND name = {table:String}"), &parameters).map(|mut rows| rows.pop())
    };
    let version = session.version()?;
    let require = |(year, month): (u32, u32), what: &str| match version.filter(|it| *it < (year, month)) {
        Some((own_year, own_month)) => Err(session.0.refusal(format!(
            "{what} needs ClickHouse {year}.{month} or later, and the server is {own_year}.{own_month}"
        ))),
        None => Ok(()),
    };
    require(OLDEST_SUPPORTED, "fishweir")?;
    let mut found = describe()?;
    if found.is_none() && create {
        require(FIRST_WITH_CONVERSION, "the default table")?;
        session.execute(&create_statement(table))?;
        found = describe()?;
    }
    let Some([engine, definition]) = found else {
        let message = "there is no such table, or the user may not see it; `create=true` makes one";
        return Err(session.0.refusal(message.to_owned()));
    };

    // The server would silently ignore a column that the table lacks.
    let sql = format!("SELECT name FROM system.columns WHERE {IS_THE_TABLE} AND table = {{table:String}}");
    let existing = session.select::<1>(&sql, &parameters)?;
    let names = table.columns.present().map(|(_, name)| name);
    let missing: Vec<_> = names.filter(|name| !existing.iter().any(|[it]| it == name)).map(quoted).collect();
    if !missing.is_empty() {
        return Err(session.0.refusal(format!(
            "the table has no column {}; name its own under `columns`, or \"\" to leave one out",
            missing.join(", ")
        )));
    }

    if version.is_some_and(|it| it < FIRST_WITH_CONVERSION) {
        let types = session.select::<2>(&sql.replacen("name", "name, type", 1), &parameters)?;
        for (part, name) in table.columns.present() {
            let sent = part.sent_type();
            if !types.iter().any(|[column, own]| column == name && own == sent) {
                require(
                    FIRST_WITH_CONVERSION,
                    &format!("the column {}, whose type is not {sent},", quoted(name)),
                )?;
            }
        }
    }

    let reason = why_it_repeats(session, &engine, &definition).map(|why| match why {
        Some(why) => Some(format!("does not deduplicate inserts, so a retry can repeat rows: {why}")),
        // Some servers cannot answer the query about views. That must not hold up inserts, so it is only a notice.
        None => why_a_view_repeats(session, &parameters)
            .unwrap_or_else(|fault| Some(format!("its views cannot be checked for repeats: {fault}"))),
    });
    let why = match reason {
        Ok(why) => why,
        Err(fault) if fault.to_string().contains("ACCESS_DENIED") || fault.kind() == FaultKind::Fatal => {
            Some(format!("may not deduplicate inserts, which this user cannot check: {fault}"))
        }
        Err(fault) => return Err(fault),
    };
    Ok(why.map(|why| Notice::new(NoticeKind::Note, table.url(), why)))
}

/// A retry that the table deduplicates still goes to its views, so the views' target tables must deduplicate too.
fn why_a_view_repeats(session: &Session, parameters: &[(String, String)]) -> Result<Option<String>, Fault> {
    let views = format!(
        "SELECT arrayJoin(arrayZip(dependencies_database, dependencies_table)) FROM system.tables \
         WHERE {IS_THE_TABLE} AND name = {{table:String}}"
    );
    // A view names its table after TO, or else has one of its own.
    let named =
        "extract(replaceAll(create_table_query, '`', ''), '^CREATE MATERIALIZED VIEW [^ ]+ TO ([^ ]+) ')";
    let sql = format!(
        "SELECT concat(database, '.', name) AS target, engine, engine_full FROM system.tables \
         WHERE engine LIKE '%MergeTree' AND target IN (\
         SELECT arrayJoin([{named}, concat(database, '..inner.', name), \
         concat(database, '..inner_id.', toString(uuid))]) FROM system.tables WHERE (database, name) IN ({views}))"
    );
    for [target, engine, definition] in session.select(&sql, parameters)? {
        if let Some(why) = why_it_repeats(session, &engine, &definition)? {
            return Ok(Some(format!(
                "a view of it writes to {target}, which can count a retry twice: {why}"
            )));
        }
    }
    Ok(None)
}

fn why_it_repeats(session: &Session, engine: &str, definition: &str) -> Result<Option<String>, Fault> {
    if !engine.ends_with("MergeTree") {
        return Ok(Some(format!("its engine is {engine}, and only those of the MergeTree family do")));
    }
    let value = |list: &str, name: &str| {
        let sql = format!("SELECT value FROM system.{list} WHERE name = {{name:String}}");
        session.select::<1>(&sql, &[("name".to_owned(), name.to_owned())]).map(|rows| rows.concat().concat())
    };
    if value("settings", "deduplicate_insert")? == "disable" {
        return Ok(Some("the user's profile sets deduplicate_insert to `disable`".to_owned()));
    }
    let (defaults, setting) = if engine.starts_with("Replicated") || engine.starts_with("Shared") {
        ("replicated_merge_tree_settings", "replicated_deduplication_window")
    } else {
        ("merge_tree_settings", "non_replicated_deduplication_window")
    };
    let window = match own_setting(definition, setting) {
        Some(window) => window.to_owned(),
        None => value(defaults, setting)?,
    };
    let is_off = window.parse::<u64>().unwrap_or(0) == 0;
    Ok(is_off.then(|| format!("mend that with ALTER TABLE ... MODIFY SETTING {setting} = {WINDOW}")))
}

/// The value that a table's definition gives the setting `name`.
fn own_setting<'a>(definition: &'a str, name: &str) -> Option<&'a str> {
    let mut settings =
        definition.rsplit_once(" SETTINGS ")?.1.split(", ").filter_map(|it| it.split_once(" = "));
    settings.find(|(key, _)| *key == name).map(|(_, value)| value.trim_matches('\''))
}
