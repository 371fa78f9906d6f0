use std::collections::btree_map::Entry;
use std::sync::Arc;

use fishweir_conditions::Name;
use fishweir_event::Span;

use super::{Pass, Scratch};
use crate::RuleError;
use crate::assign::{Stored, Target};
use crate::lineage::Lineage;
use crate::table::{CELL_END, Table};

pub(crate) struct Lookup {
    key: Name,
    table: Arc<Table>,
    /// One for each of the table's columns.
    targets: Vec<Target>,
}

impl Lookup {
    pub(super) fn new(lookup: &crate::Lookup, lineage: &mut Lineage) -> Result<Self, RuleError> {
        let key = super::name("lookup", &lookup.key)?;
        let column = lookup.column.as_deref().or(key.field()).unwrap_or(key.as_str()).trim();
        let refused = |cause| RuleError::new("lookup", format!("{}: {cause}", lookup.file.display()));
        let table = match lineage.tables.entry((lookup.file.clone(), column.to_owned())) {
            Entry::Occupied(read) => read.get().clone(),
            Entry::Vacant(new) => {
                new.insert(Table::read(&lookup.file, column).map_err(refused)?.into()).clone()
            }
        };
        let mut targets = Vec::new();
        for column in &table.columns {
            let label = column.to_lowercase();
            let is_label = label.parse().is_ok_and(|name: Name| name.is_label());
            let (name, target) =
                super::target("lookup", if is_label { &label } else { column }, targets.iter())
                    .map_err(|error| refused(format!("in the header, {}", error.cause)))?;
            lineage.make(&name);
            targets.push(target);
        }
        Ok(Self { key, table, targets })
    }

    pub(super) fn run(&self, Pass { batch, selected, counts, scratch, .. }: &mut Pass<'_>) {
        let Scratch { assigner, text, key, rows, .. } = scratch;
        rows.clear();
        batch.change(selected, |event| {
            key.clear();
            self.key.value(&event.event()).write(key);
            let Some((row, cells)) = self.table.row(key.trim_ascii(), text) else { return };
            let mut start = rows.entry(row).or_insert_with(|| event.append(cells)).start as usize;
            for (slot, (target, cell)) in
                self.targets.iter().zip(cells.split(|byte| *byte == CELL_END)).enumerate()
            {
                let value = Stored { span: Span::new(start..start + cell.len()), is_json: false };
                counts.unconverted +=
                    u64::from(!cell.is_empty() && !assigner.assign(event, slot, target, value));
                start += cell.len() + 1;
            }
        });
    }
}
