//! Destinations that cannot be truncated: standard output, pipes and devices.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::sink::{Flushed, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Format, Sink};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::fstat;

/// Writes events to standard output, with no buffering, at least once.
///
/// A closed pipe is a [`FaultKind::Closed`] fault. Any other failure is fatal, because a
/// retry would repeat what was already written. If standard output is a file, it is synced before each commit.
#[derive(Debug)]
pub struct StdoutSink {
    format: Format,
    scratch: Vec<u8>,
    stream: Option<Stream>,
}

impl StdoutSink {
    /// A sink called `stdout`.
    pub fn new(format: Format) -> Self {
        Self { format, scratch: Vec::new(), stream: None }
    }
}

fn stdout(slot: &mut Option<Stream>) -> Result<&mut Stream, Fault> {
    let stream = slot.take().map_or_else(|| Stream::duplicate(io::stdout(), "standard output".into()), Ok);
    Ok(slot.insert(stream.map_err(|error| fault(error, "standard output"))?))
}

#[cfg(not(target_vendor = "apple"))]
fn stdout_path() -> Option<PathBuf> {
    std::fs::canonicalize("/dev/stdout").ok()
}

/// Here `/dev/stdout` is no link to the file.
#[cfg(target_vendor = "apple")]
fn stdout_path() -> Option<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    Some(std::ffi::OsString::from_vec(rustix::fs::getpath(io::stdout()).ok()?.into_bytes()).into())
}

impl Sink for StdoutSink {
    fn name(&self) -> &str {
        "stdout"
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        stdout(&mut self.stream)?.send(|out| self.format.write(batch, &mut self.scratch, out).map(drop))
    }

    fn set_up(&mut self, setup: &mut Setup) {
        // The shell may have sent it to a file in a folder that is being read.
        setup.output_paths.extend(stdout_path().into_iter().filter(|path| path.is_file()));
        let format = self.format;
        setup.encode_with(move || format.encoder());
    }

    fn write_encoded(&mut self, _: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        stdout(&mut self.stream)?.send(|out| out.write_all(encoded))
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        Ok(self.stream.as_mut().map(Stream::flush_for_commit).unwrap_or_default())
    }
}

#[derive(Debug)]
pub(super) struct Stream {
    name: String,
    file: Arc<File>,
    is_regular: bool,
    unsynced: bool,
}

fn fault(error: io::Error, name: &str) -> Fault {
    Fault::new(FaultKind::Fatal, error).at(name)
}

/// Whether `file` is standard output, under whatever name it was opened.
fn is_stdout(file: &File) -> bool {
    let identity = |descriptor: BorrowedFd<'_>| fstat(descriptor).map(|stat| (stat.st_dev, stat.st_ino));
    identity(file.as_fd()).is_ok_and(|own| identity(io::stdout().as_fd()) == Ok(own))
}

impl Stream {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let name = path.display().to_string();
        // Reopening these fails if they are sockets, as under systemd.
        match name.as_str() {
            "/dev/stdout" => Self::duplicate(io::stdout(), name),
            "/dev/stderr" => Self::duplicate(io::stderr(), name),
            _ => Self::new(File::options().append(true).open(path)?, name),
        }
    }

    fn duplicate(descriptor: impl AsFd, name: String) -> io::Result<Self> {
        Self::new(descriptor.as_fd().try_clone_to_owned()?.into(), name)
    }

    fn new(file: File, name: String) -> io::Result<Self> {
        Ok(Self { name, is_regular: file.metadata()?.is_file(), file: Arc::new(file), unsynced: false })
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Fault> {
        self.unsynced = self.is_regular;
        write(&mut Blocking(&self.file)).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe if is_stdout(&self.file) => {
                Fault::new(FaultKind::Closed, error).at(&self.name)
            }
            _ => fault(error, &self.name),
        })
    }

    pub(super) fn flush_for_commit(&mut self) -> Flushed {
        if !std::mem::take(&mut self.unsynced) {
            return Flushed::default();
        }
        let (file, name) = (self.file.clone(), self.name.clone());
        let sync = move || fishweir_event::disk::sync_data(&file).map_err(|error| fault(error, &name));
        Flushed { mark: Vec::new(), sync: Some(Box::new(sync)) }
    }
}

/// Waits for room in a descriptor that another process has made non-blocking.
struct Blocking<'a>(&'a File);

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(self.0, PollFlags::OUT)], None)?;
                }
                other => return other,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_full_non_blocking_descriptor_is_waited_for_and_nothing_repeats() {
        let (writer, mut socket) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        let sent: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_le_bytes).collect();
        let reader = std::thread::spawn(move || {
            let mut received = Vec::new();
            socket.read_to_end(&mut received).map(|_| received).unwrap()
        });
        Stream::duplicate(writer, "test".into()).unwrap().send(|out| out.write_all(&sent)).unwrap();
        assert!(reader.join().unwrap() == sent);
    }

    #[test]
    fn a_closed_pipe_that_is_not_standard_output_is_a_failure() {
        let (_, writer) = io::pipe().unwrap();
        let sent = Stream::duplicate(writer, "test".into()).unwrap().send(|out| out.write_all(b"line\n"));
        assert_eq!(sent.unwrap_err().kind(), FaultKind::Fatal);
    }
}
