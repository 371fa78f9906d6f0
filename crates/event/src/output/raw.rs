use std::io::{self, Write};

use crate::{Batch, Span};

/// A piece this long is worth a system call of its own; shorter ones are cheaper to copy.
const DIRECT_BYTES: usize = 64 << 10;
/// Gathered pieces are written while they are still in the processor's cache.
const GATHER_BYTES: usize = 256 << 10;

/// Writes each event and a newline. `gathered` is working memory.
pub(super) fn write(
    batch: &Batch,
    gathered: &mut Vec<u8>,
    out: &mut (impl Write + ?Sized),
) -> io::Result<u64> {
    gathered.clear();
    let buffer = batch.buffer();
    let ends_line = |span: Span| buffer.get(span.end as usize) == Some(&b'\n');
    let mut spans = batch.entries.iter().map(|entry| entry.span).peekable();
    let mut written = 0;
    while let Some(mut piece) = spans.next() {
        while let Some(next) =
            spans.next_if(|next| next.start == piece.end.wrapping_add(1) && ends_line(piece))
        {
            piece.end = next.end;
        }
        let text = batch.slice(piece);
        written += text.len() as u64 + 1;
        let alone = gathered.is_empty() && spans.peek().is_none();
        let with_newline = buffer.get(piece.start as usize..=piece.end as usize).filter(|_| ends_line(piece));
        match with_newline {
            Some(lines) if alone || lines.len() >= DIRECT_BYTES => {
                drain(gathered, out)?;
                out.write_all(lines)?;
                continue;
            }
            None if text.len() >= DIRECT_BYTES => {
                drain(gathered, out)?;
                out.write_all(text)?;
            }
            _ => gathered.extend_from_slice(text),
        }
        gathered.push(b'\n');
        if gathered.len() >= GATHER_BYTES {
            drain(gathered, out)?;
        }
    }
    drain(gathered, out).map(|()| written)
}

fn drain(gathered: &mut Vec<u8>, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    out.write_all(gathered)?;
    gathered.clear();
    Ok(())
}
