//! ClickHouse as a destination, and as a store that the feed monitor searches. Both use its HTTP interface.

mod block;
mod diagnosis;
mod schema;
mod search;
mod session;
mod sink;
mod table;

pub use search::ClickHouseSearcher;
pub use sink::ClickHouseSink;
pub use table::{Columns, Table};
