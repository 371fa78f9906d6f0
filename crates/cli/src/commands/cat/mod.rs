mod around;
mod highlight;
mod printer;
mod sort;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fishweir::event::EventId;
use fishweir::store::{Order, Read, StoreReader};
use fishweir::{Batch, Format};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::around::Around;
use self::highlight::Highlighter;
use self::printer::Printer;
use self::sort::Sorter;
use crate::args::{FilterArgs, StateArgs};
use crate::exit::{Exit, is_closed_pipe};
use crate::output::say;

const EXAMPLES: &str = "\
Examples:
  fishweir cat --since 1h --grep '(?i)error'
  fishweir cat --where \"status >= 500 and path like '/api/%'\" -n 100 -f
  fishweir cat --source access.log --since 2027-01-01 --until 2027-01-02 --sort time
  fishweir cat --follow --since now --host 'web*' --format json
  fishweir cat --around 5f3a9c0e12b47d68-20480 -C 20";

/// How often a follower with nothing to print checks that it still has a reader.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_CONTEXT_EVENTS: usize = 5;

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
    /// Only the last N events that pass the filters
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Print in the order of the events' own times; -n then takes the latest
    #[arg(long, value_name = "KEY", conflicts_with = "follow", ignore_case = true)]
    sort: Option<SortKey>,
    /// The event with this id, and its neighbours in the same stream; --format json shows ids
    #[arg(long, value_name = "ID", value_parser = around::parse_id, conflicts_with_all = ["follow", "last"])]
    around: Option<EventId>,
    /// With --around ID, how many events after it
    #[arg(short = 'A', long, value_name = "N", requires = "around")]
    after_context: Option<usize>,
    /// With --around ID, how many events before it
    #[arg(short = 'B', long, value_name = "N", requires = "around")]
    before_context: Option<usize>,
    /// With --around ID, how many events on each side [default: 5]
    #[arg(short = 'C', long, value_name = "N", requires = "around")]
    context: Option<usize>,
    /// When to use colour; auto means on a terminal, unless NO_COLOR is set
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto", ignore_case = true)]
    color: ColorChoice,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    Time,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ColorChoice {
    Auto,
    Always,
    Never,
}

impl Cat {
    pub(super) fn run(self) -> Result<Exit> {
        let mut filter = self.filter.filter()?;
        if let Some(id) = self.around {
            filter = filter.stream(id.stream);
        }
        let state_dir = self.state.dir()?;
        let mut reader = StoreReader::open(&state_dir, filter)?;
        if let Some(count) = self.last {
            reader.seek_last(count, if self.sort.is_some() { Order::Time } else { Order::Stored })?;
        }
        // With the default 64 KiB, this and the next program wait for each other. It fails if stdout is no pipe.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20);
        let mut exit = Exit::Done;
        match self.print(reader, &state_dir, &mut exit) {
            Err(error) if !is_closed_pipe(&error) => Err(error),
            _ => Ok(exit),
        }
    }

    fn print(&self, mut reader: StoreReader, state_dir: &Path, exit: &mut Exit) -> Result<()> {
        let side = |count: Option<usize>| count.or(self.context).unwrap_or(DEFAULT_CONTEXT_EVENTS);
        let mut around =
            self.around.map(|id| Around::new(id, side(self.before_context), side(self.after_context)));
        let (mut batch, mut printer) = (Batch::new(), self.printer()?);
        let mut sorter = self.sort.map(|SortKey::Time| Sorter::new());
        let mut emit = |batch: &Batch| match &mut sorter {
            Some(sorter) => printer.render(batch, |time, line| sorter.push(time, line)),
            None => printer.print(batch),
        };
        let mut unseen = self.filter.fields()?;
        while !around.as_ref().is_some_and(Around::is_complete) {
            match reader.read(&mut batch)? {
                Read::Events => {
                    unseen.observe(&batch);
                    match &mut around {
                        Some(around) => around.pass(&mut batch, &mut emit)?,
                        None => emit(&batch)?,
                    }
                }
                Read::Damage(damage) => {
                    say(format_args!("fishweir: {damage}"));
                    *exit = Exit::Incomplete;
                }
                Read::End => {
                    let hint = std::mem::take(&mut unseen).hint(state_dir)?;
                    hint.iter().for_each(|hint| say(format_args!("fishweir: {hint}")));
                    if !(self.follow && has_reader()) {
                        break;
                    }
                    reader.wait(POLL_INTERVAL)?;
                }
            }
        }
        around.map_or(Ok(()), |around| around.ensure_found())?;
        sorter.map_or(Ok(()), |sorter| sorter.finish(|lines| printer.write(lines)))
    }

    fn printer(&self) -> Result<Printer> {
        let is_terminal = io::stdout().is_terminal();
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let has_color = match self.color {
            ColorChoice::Auto => is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb",
            ColorChoice::Always => true,
            ColorChoice::Never => false,
        };
        // The pattern is for an event's text, and not for the JSON around it.
        let grep = self.filter.grep().filter(|_| self.format == Format::Raw);
        let highlighter = has_color.then(|| Highlighter::new(grep, self.around)).transpose()?;
        Ok(Printer::new(self.format, is_terminal, highlighter))
    }
}

/// Lets `cat --follow | head` end without waiting for one more event.
fn has_reader() -> bool {
    let stdout = io::stdout();
    let mut asked = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = poll(&mut asked, Some(&Timespec::default()));
    !asked[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
