//! Asks the catalog alone what has become of some files: `cargo run --example seekstate`.

use fishweir_seekstate::{AdvanceError, Catalog, InMemory};

fn main() -> Result<(), AdvanceError> {
    let (mut catalog, mut files) = (Catalog::new(), InMemory::new());
    let header = format!("#Fields: {}\n", "column ".repeat(50));

    files.append("app.log", format!("{header}one\n").as_bytes());
    read("A first look", &mut catalog, &mut files)?;

    files.append("app.log", b"two\n");
    files.rename("app.log", "app.log.1");
    files.append("app.log", format!("{header}three\n").as_bytes());
    read("After a rotation", &mut catalog, &mut files)?;

    files.write("app.log", b"four\n");
    read("After a rewrite", &mut catalog, &mut files)
}

/// Prints each file's decision, and reads it to its end.
fn read(title: &str, catalog: &mut Catalog, files: &mut InMemory) -> Result<(), AdvanceError> {
    println!("{title}");
    let scan = files.scan();
    for (file, decision) in scan.iter().zip(catalog.resolve(&scan, &[], files, 0).decisions) {
        println!(
            "  {}: {} at {}, because {}",
            file.path.display(),
            decision.verdict,
            decision.offset,
            decision.reason
        );
        if let (Some(stream), Some(bytes)) = (decision.stream, files.get(&file.path)) {
            let new = bytes[decision.offset as usize..].to_vec();
            catalog.advance_past(stream, &new, file, files)?;
        }
    }
    Ok(())
}
