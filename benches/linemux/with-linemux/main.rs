//! usage: with-linemux LINES FILE...   Follows the files until it has that many lines, and prints their total length.

use std::error::Error;

use linemux::MuxedLines;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let wanted: usize = arguments.next().ok_or("give a count of lines")?.parse()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut tail = MuxedLines::new()?;
        for path in arguments {
            tail.add_file_from_start(path).await?;
        }
        println!("ready");

        let mut bytes = 0;
        for _ in 0..wanted {
            bytes += tail.next_line().await?.ok_or("it ended early")?.line().len();
        }
        println!("{bytes}");
        Ok(())
    })
}
