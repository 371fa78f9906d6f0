//! The `marks` table. A mark is a sink's own record of how far its committed output reaches.

use std::collections::BTreeMap;

use rusqlite::{Connection, Result, params};

use super::row::{checksum, invalid};

pub(crate) fn read(connection: &Connection) -> Result<BTreeMap<String, Vec<u8>>> {
    let read = |row: &rusqlite::Row<'_>| {
        let (sink, mark): (String, Vec<u8>) = (row.get(0)?, row.get(1)?);
        if checksum(&[sink.as_bytes(), &mark]) != row.get::<_, u32>(2)? {
            return Err(invalid(format!("the mark of {sink:?} fails its checksum")));
        }
        Ok((sink, mark))
    };
    connection.prepare_cached("SELECT sink, mark, crc FROM marks")?.query_map([], read)?.collect()
}

pub(super) fn write(connection: &Connection, marks: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    for (sink, mark) in marks {
        let mut replace = connection.prepare_cached("REPLACE INTO marks VALUES (?,?,?)")?;
        replace.execute(params![sink, mark, checksum(&[sink.as_bytes(), mark])])?;
    }
    Ok(())
}
