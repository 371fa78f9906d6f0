//! What routes on labels cost. They take every event, so both configs write the same bytes.

use std::fs::File;

use anyhow::Result;
use fishweir_benches::lines::Style;

use super::Bench;
use crate::cases::one_file;
use crate::digest::Digest;

const EVENTS: u64 = 5_000_000;
const ROUTES: [(&str, &str); 2] =
    [("web", "host like 'web%'"), ("shop", "index = 'shop' and sourcetype != 'audit'")];

pub(super) fn run(bench: &Bench<'_>) -> Result<()> {
    let logs = one_file(Style::Access, EVENTS).scaled(bench.scale).write(&bench.folder.join("logs"))?;
    let measure = |has_routes: bool| {
        let mut config = "[[source]]\npaths = ['../logs/*']\nhost = 'web1'\nindex = 'shop'\n".to_owned();
        for (file, condition) in ROUTES {
            config += &format!("[[destination]]\nurl = 'file:{file}'\n");
            if has_routes {
                config += &format!("where = \"{condition}\"\n");
            }
        }
        let sample = bench.ingest(&config)?;
        for (file, _) in ROUTES {
            Digest::of_raw(File::open(bench.trial_folder().join(file))?)?.check(logs.digest)?;
        }
        Ok(sample)
    };
    let contenders: [super::Contender<'_>; 2] =
        [("no routes", &|| measure(false)), ("routes on labels", &|| measure(true))];
    bench.compare("route-labels", logs.digest.events, &contenders)
}
