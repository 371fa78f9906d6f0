//! usage: with-fishweir LINES FILE...   Follows the files until it has that many lines, and prints their total length.

use std::error::Error;
use std::hint::black_box;

use fishweir_files::{Cursor, Files, Tail};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let wanted: usize = arguments.next().ok_or("give a count of lines")?.parse()?;
    let mut tail = Tail::follow(arguments.fold(Files::default(), Files::pattern), Cursor::default())?;
    println!("ready");

    let (mut lines, mut bytes) = (0, 0);
    while lines < wanted {
        let batch = tail.recv()?.ok_or("it ended early")?;
        lines += batch.len();
        bytes += batch.events().map(|event| event.text().len()).sum::<usize>();
        black_box(batch.cursor().to_bytes());
    }
    println!("{bytes}");
    Ok(())
}
