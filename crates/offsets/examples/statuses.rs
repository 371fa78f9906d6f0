//! Takes one archive's row through a failure, a retry and an operator's clear: `cargo run --example statuses`.

use fishweir_offsets::{Condition, Holder, Row, Status, Step};

fn main() {
    let mut row = Row::new("local", "access", "access.log.1.gz", Status::InProgress, 0);
    (row.holder, row.size) = (Holder::Archive, 1000);

    take(&mut row, Step::Advance { offset: 400, records: 4 });
    take(&mut row, Step::Fail("it ends early".into()));
    take(&mut row, Step::Advance { offset: 1000, records: 6 });
    take(&mut row, Step::Complete);
    take(&mut row, Step::Restart);

    println!("An operator clears it");
    row.clear(row.updated_ns + 1);
    take(&mut row, Step::Restart);
}

fn take(row: &mut Row, step: Step) {
    let now_ns = row.updated_ns + 1;
    println!("{step:?}");
    match row.apply(step, now_ns) {
        Ok(()) => {
            let condition = Condition::of(row, now_ns, true).map_or("at rest", Condition::as_str);
            println!("  {} at {} of {} bytes, {condition}", row.status, row.offset, row.size);
        }
        Err(error) => println!("  refused: {error}"),
    }
}
