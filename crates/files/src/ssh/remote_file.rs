//! An open remote file, read ahead so that the link's delay costs nothing.

use std::collections::VecDeque;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_seekstate::{Located, Stat, StreamId};
use parking_lot::Mutex;

use super::sftp::Session;
use super::wire::{self, Reply};
use crate::volume::Handle;

/// Twice the window of an OpenSSH channel.
const MAX_AHEAD_BYTES: u64 = 4 << 20;
/// Reads up to this much only identify a file, and are not followed by more.
const GLANCE_BYTES: u64 = 128 << 10;
/// Read-only, with no attributes.
const OPEN_TO_READ: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 0];
/// A reply's data follows its length.
const DATA_AT: usize = 4;

/// SFTP tells no inode, so a file is known by its path alone.
pub(super) fn identify(stat: Stat, path: &Path) -> Stat {
    Stat { inode: StreamId::default().derive(path.as_os_str().as_bytes()).0, ..stat }
}

pub(super) struct RemoteFile {
    session: Arc<Mutex<Session>>,
    handle: Vec<u8>,
    path: PathBuf,
    stat: Option<Stat>,
    /// Adjoining ranges that have been asked for, in order.
    blocks: VecDeque<Block>,
    /// Where the reads that led up to these blocks began, and where the last one ended.
    run_start: u64,
    position: u64,
}

struct Block {
    offset: u64,
    len: usize,
    state: State,
}

enum State {
    Asked(u32),
    Here(Reply),
}

impl Block {
    fn end(&self) -> u64 {
        self.offset + self.len as u64
    }

    fn discard(self, session: &mut Session) {
        match self.state {
            State::Asked(id) => session.abandon(id),
            State::Here(reply) => session.recycle(reply.body),
        }
    }
}

impl RemoteFile {
    pub(super) fn open(session: Arc<Mutex<Session>>, path: &Path) -> io::Result<Self> {
        let reply = session.lock().call(wire::OPEN, path.as_os_str().as_bytes(), &OPEN_TO_READ)?;
        let handle = reply.expect(wire::HANDLE)?.bytes()?.to_vec();
        Ok(Self {
            session,
            handle,
            path: path.into(),
            stat: None,
            blocks: VecDeque::new(),
            run_start: 0,
            position: 0,
        })
    }

    fn discard_from(&mut self, index: usize, session: &mut Session) {
        self.blocks.drain(index..).for_each(|block| block.discard(session));
    }

    /// Asks for `offset..end`, and for as much again as has been read in a row.
    fn ask(&mut self, offset: u64, end: u64, session: &mut Session) -> io::Result<()> {
        let mut next = self.blocks.back().map_or(offset, Block::end);
        let ahead = end.saturating_sub(self.run_start + GLANCE_BYTES).min(MAX_AHEAD_BYTES);
        let size = self.stat.map_or(0, |stat| stat.size);
        let goal = if size > offset { (end + ahead).min(size) } else { end };
        while next < goal {
            let limit = if ahead > 0 { size.max(goal) } else { goal };
            let len = (limit - next).min(session.read_bytes as u64) as usize;
            let range = [&next.to_be_bytes()[..], &(len as u32).to_be_bytes()].concat();
            let id = session.send(wire::READ, &self.handle, &range)?;
            self.blocks.push_back(Block { offset: next, len, state: State::Asked(id) });
            next += len as u64;
        }
        Ok(())
    }

    /// Waits for the block at `index`, and returns false at the end of the file.
    fn receive(&mut self, index: usize, session: &mut Session) -> io::Result<bool> {
        let State::Asked(id) = self.blocks[index].state else { return Ok(true) };
        let received = session.wait(id).and_then(|reply| {
            let len =
                reply.fields(wire::DATA)?.map_or(Ok(0), |mut fields| fields.bytes().map(<[u8]>::len))?;
            Ok((reply, len))
        });
        let (reply, len) = match received {
            Ok((reply, len @ 1..)) => (reply, len),
            ended => {
                self.discard_from(index, session);
                self.stat = None;
                return ended.map(|_| false);
            }
        };
        let block = &mut self.blocks[index];
        let is_short = len < block.len;
        (block.len, block.state) = (len.min(block.len), State::Here(reply));
        if is_short {
            // Short of the file's end, it is the server's limit.
            if len >= 4096 && self.stat.is_some_and(|stat| block.end() < stat.size) {
                session.read_bytes = session.read_bytes.min(len.max(16 << 10));
            }
            self.discard_from(index + 1, session);
        }
        Ok(true)
    }
}

impl Handle for RemoteFile {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let session = self.session.clone();
        let session = &mut *session.lock();
        let covered =
            self.blocks.front().zip(self.blocks.back()).map(|(first, last)| first.offset..=last.end());
        if !covered.is_some_and(|covered| covered.contains(&offset)) {
            self.discard_from(0, session);
            self.run_start = offset;
        }
        // A reader goes back over an unfinished line, so the block before this one is kept too.
        while self.blocks.get(1).is_some_and(|second| second.end() <= offset) {
            self.blocks.pop_front().into_iter().for_each(|block| block.discard(session));
        }
        self.ask(offset, offset + buffer.len() as u64, session)?;
        let Some(index) = self.blocks.iter().position(|block| offset < block.end()) else { return Ok(0) };
        if !self.receive(index, session)? {
            return Ok(0);
        }
        let block = &self.blocks[index];
        let State::Here(reply) = &block.state else { return Ok(0) };
        let data = reply.body.get(DATA_AT + (offset - block.offset) as usize..DATA_AT + block.len);
        let read = io::Read::read(&mut data.unwrap_or_default(), buffer)?;
        self.position = offset + read as u64;
        Ok(read)
    }

    fn stat(&mut self) -> io::Result<Located> {
        // While there is more to read, asking again would only stall the reads that are under way.
        let stat = match self.stat.filter(|stat| self.position < stat.size) {
            Some(stat) => stat,
            None => {
                let session = self.session.clone();
                let session = &mut *session.lock();
                self.discard_from(0, session);
                let (_, stat) =
                    session.call(wire::FSTAT, &self.handle, &[])?.expect(wire::ATTRS)?.attributes()?;
                *self.stat.insert(identify(stat, &self.path))
            }
        };
        Ok(Located { stat, is_deleted: false })
    }
}

impl Drop for RemoteFile {
    fn drop(&mut self) {
        let session = self.session.clone();
        let session = &mut *session.lock();
        self.discard_from(0, session);
        session.close(&self.handle);
    }
}
