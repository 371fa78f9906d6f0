//! usage: tail-to-postgres URL PATTERN   Stores each line of the logs once, through kills and rotations.

use fishweir_files::{Cursor, Files, Tail};
use sqlx::{Connection, PgConnection, query, query_scalar, raw_sql};

// The lock waits for an earlier run's last commit, which the server may finish after that run is killed.
const LOCK: &str = "select pg_advisory_lock(hashtext('tail-to-postgres'))";
const TABLES: &str = "create table if not exists lines (id bigserial, file text, line text);
                      create table if not exists cursor (id int primary key, bytes bytea)";
const ADD_LINES: &str = "insert into lines (file, line) select * from unnest($1, $2)";
const SET_CURSOR: &str = "insert into cursor values (1, $1) on conflict (id) do update set bytes = $1";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, url, pattern] = &arguments[..] else { return Err("give a database's URL and a pattern".into()) };
    let mut database = PgConnection::connect(url).await?;
    raw_sql(LOCK).execute(&mut database).await?;
    raw_sql(TABLES).execute(&mut database).await?;
    let saved: Option<Vec<u8>> =
        query_scalar("select bytes from cursor").fetch_optional(&mut database).await?;
    let cursor = saved.map(Cursor::from_bytes).transpose()?.unwrap_or_default();

    let mut tail = Tail::follow(Files::new(pattern), cursor)?;
    while let Some(batch) = tokio::task::block_in_place(|| tail.recv())? {
        batch.notices().iter().for_each(|notice| eprintln!("{notice}"));
        let files: Vec<_> = batch.events().map(|event| event.metadata().source.as_str()).collect();
        // PostgreSQL's text cannot hold a NUL.
        let lines: Vec<_> = batch.events().map(|event| event.text().replace('\0', "\u{fffd}")).collect();
        let mut transaction = database.begin().await?;
        query(ADD_LINES).bind(files).bind(lines).execute(&mut *transaction).await?;
        query(SET_CURSOR).bind(batch.cursor().to_bytes()).execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
    Ok(())
}
