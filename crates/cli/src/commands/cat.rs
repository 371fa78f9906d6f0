use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow};
use fishweir::store::{Read, StoreReader};
use fishweir::{Batch, FaultKind, Format, Sink, StdoutSink};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::args::{FilterArgs, StateArgs};
use crate::exit::Exit;
use crate::output::say;

const EXAMPLES: &str = "\
Examples:
  fishweir cat --since 1h --grep '(?i)error'
  fishweir cat --source access.log --since 2027-01-01 --until 2027-01-02
  fishweir cat --follow --since now --host 'web*' --format json";

/// How often a follower with nothing to print checks that it still has a reader.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Print the stored events, in the order in which they were read
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Cat {
    #[command(flatten)]
    state: StateArgs,
    /// Each event's text, or a JSON object with its time, host, source and fields
    #[arg(long, value_name = "raw|json", default_value_t)]
    format: Format,
    /// Go on printing events as they are stored
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Cat {
    pub(super) fn run(self) -> Result<Exit> {
        let filter = self.filter.filter()?;
        let mut reader = StoreReader::open(self.state.dir()?, filter)?;
        let (mut batch, mut out, mut exit) = (Batch::new(), StdoutSink::new(self.format), Exit::Done);
        // With the default 64 KiB, this and the next program wait for each other. It fails if stdout is no pipe.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20);
        loop {
            match reader.read(&mut batch)? {
                Read::Events => match out.write(&batch) {
                    Err(fault) if fault.kind() == FaultKind::Closed => return Ok(exit),
                    written => written.map_err(|fault| anyhow!("{fault}"))?,
                },
                Read::Damage(damage) => {
                    say(format_args!("fishweir: {damage}"));
                    exit = Exit::Incomplete;
                }
                Read::End if self.follow && has_reader() => _ = reader.wait(POLL_INTERVAL)?,
                Read::End => return Ok(exit),
            }
        }
    }
}

/// Lets `cat --follow | head` end without waiting for one more event.
fn has_reader() -> bool {
    let stdout = io::stdout();
    let mut asked = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = poll(&mut asked, Some(&Timespec::default()));
    !asked[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
