//! Any output of journalctl gives the same entries wherever reads are cut, and none of them passes the limit.

#![no_main]

use fishweir_journald::{ExportError, ExportReader};
use libfuzzer_sys::fuzz_target;

fn read(input: &[u8], limit_bytes: usize, read_bytes: usize) -> Result<Vec<String>, ExportError> {
    let (mut reader, mut entries) = (ExportReader::new(limit_bytes), Vec::new());
    for read in input.chunks(read_bytes) {
        reader.read_from(read).unwrap();
        while let Some(entry) = reader.next_entry()? {
            let fields: Vec<_> = entry.fields().collect();
            assert!(
                fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() <= limit_bytes
            );
            entries.push(format!("{:?}", (fields, entry.left_out_bytes(), entry.is_cut_off())));
        }
    }
    Ok(entries)
}

fuzz_target!(|data: &[u8]| {
    let [limit, cut, input @ ..] = data else { return };
    let limit_bytes = usize::from(*limit) * 8;
    assert_eq!(read(input, limit_bytes, usize::from(*cut) + 1), read(input, limit_bytes, 1 << 16));
});
