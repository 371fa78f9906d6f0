//! Tells binary files from logs that only contain some control bytes or NULs.

/// Formats whose first bytes can be mostly printable.
const MAGIC: [&[u8]; 12] = [
    b"\x7fELF",
    b"LPKSHHRH",
    b"\x89PNG\r\n",
    b"\xff\xd8\xff",
    b"GIF87a",
    b"GIF89a",
    b"\xfd7zXZ\0",
    b"\x04\x22\x4d\x18",
    b"PK\x03\x04",
    b"%PDF-",
    b"SQLite format 3\0",
    b"ElfFile\0",
];

pub(super) fn has_magic(head: &[u8]) -> bool {
    let is_bzip2 = head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY");
    is_bzip2 || MAGIC.iter().any(|magic| head.starts_with(magic))
}

/// Whether `head` looks like compressed data or fixed-size binary records.
pub(super) fn is_unlike_text(head: &[u8]) -> bool {
    // Real logs contain some control bytes: colours, bells, backspaces, and the separators of FIX and serial
    // protocols. So this counts only bytes that logs do not use, which are 1 in 17 of random data.
    let is_control = |byte: &u8| matches!(byte, 0x04..=0x06 | 0x10..=0x1a | 0x7f);
    let odd = head.iter().map(|byte| usize::from(is_control(byte))).sum::<usize>();
    if odd >= 4 && odd * 32 > head.len() {
        return true;
    }
    if memchr::memchr(0, head).is_none() {
        return false;
    }
    // Binary records are short values padded with NULs, whereas a crash leaves NULs between whole lines.
    let pieces = head.split(|&byte| byte == 0).filter(|piece| !piece.is_empty());
    let is_text = |piece: &[u8]| {
        str::from_utf8(piece).is_ok()
            && piece.iter().all(|byte| *byte >= b' ' || b"\t\r\n\x1b".contains(byte))
    };
    let is_line =
        |piece: &[u8]| piece.len() >= 40 || piece.len() > 1 && piece.contains(&b'\n') && is_text(piece);
    let (count, fragments) = (pieces.clone().count(), pieces.clone().filter(|piece| !is_line(piece)).count());
    let has_newline = head.contains(&b'\n');
    fragments >= 3 && fragments * 3 > count * 2
        || fragments == count && !has_newline && !pieces.clone().all(is_text)
}
