//! An open remote file, which is read ahead to hide the network's latency.

use std::collections::VecDeque;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_seekstate::{Located, Stat, StreamId};
use parking_lot::Mutex;

use super::packet::{self, Reply};
use super::session::Session;
use crate::volume::Handle;

/// Twice the window of an OpenSSH channel.
const MAX_READ_AHEAD_BYTES: u64 = 4 << 20;
/// Read-ahead starts after this many bytes, because a file is often opened only to be identified.
const HEAD_BYTES: u64 = 128 << 10;
/// Read-only, with no attributes.
const OPEN_TO_READ: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 0];
/// A reply's data follows its length.
const DATA_OFFSET: usize = 4;

/// SFTP reports no inode, so a hash of the path stands in for it.
pub(super) fn with_path_as_inode(stat: Stat, path: &Path) -> Stat {
    Stat { inode: StreamId::default().derive(path.as_os_str().as_bytes()).0, ..stat }
}

pub(super) struct RemoteFile {
    session: Arc<Mutex<Session>>,
    handle: Vec<u8>,
    path: PathBuf,
    stat: Option<Stat>,
    /// The contiguous ranges that have been requested, in order.
    blocks: VecDeque<Block>,
    /// Where the current series of sequential reads began.
    sequential_start: u64,
    /// Where the last read ended.
    position: u64,
}

struct Block {
    offset: u64,
    len: usize,
    state: BlockState,
}

enum BlockState {
    Requested(u32),
    Received(Reply),
}

impl Block {
    fn end(&self) -> u64 {
        self.offset + self.len as u64
    }
}

fn discard(blocks: impl IntoIterator<Item = Block>, session: &mut Session) {
    for block in blocks {
        match block.state {
            BlockState::Requested(id) => session.abandon(id),
            BlockState::Received(reply) => session.recycle(reply.body),
        }
    }
}

impl RemoteFile {
    pub(super) fn open(session: Arc<Mutex<Session>>, path: &Path) -> io::Result<Self> {
        let reply = session.lock().call(packet::OPEN, path.as_os_str().as_bytes(), &OPEN_TO_READ)?;
        let handle = reply.expect(packet::HANDLE)?.bytes()?.to_vec();
        Ok(Self {
            session,
            handle,
            path: path.into(),
            stat: None,
            blocks: VecDeque::new(),
            sequential_start: 0,
            position: 0,
        })
    }

    /// Requests `offset..end`, and reads ahead by as much as has been read sequentially.
    fn request(&mut self, offset: u64, end: u64, session: &mut Session) -> io::Result<()> {
        let mut next = self.blocks.back().map_or(offset, Block::end);
        let ahead = end.saturating_sub(self.sequential_start + HEAD_BYTES).min(MAX_READ_AHEAD_BYTES);
        let size = self.stat.map_or(0, |stat| stat.size);
        let goal = if size > offset { (end + ahead).min(size) } else { end };
        while next < goal {
            let limit = if ahead > 0 { size.max(goal) } else { goal };
            let len = (limit - next).min(session.max_read_bytes as u64) as usize;
            let range = [&next.to_be_bytes()[..], &(len as u32).to_be_bytes()].concat();
            let id = session.send(packet::READ, &self.handle, &range)?;
            self.blocks.push_back(Block { offset: next, len, state: BlockState::Requested(id) });
            next += len as u64;
        }
        Ok(())
    }

    /// Waits for the block at `index`, and returns false at the end of the file.
    fn receive(&mut self, index: usize, session: &mut Session) -> io::Result<bool> {
        let BlockState::Requested(id) = self.blocks[index].state else { return Ok(true) };
        let received = session.wait(id).and_then(|reply| {
            let len = reply.fields(packet::DATA)?.map_or(Ok(&[][..]), |mut fields| fields.bytes())?.len();
            Ok((reply, len))
        });
        let (reply, len) = match received {
            Ok((reply, len @ 1..)) => (reply, len),
            ended => {
                discard(self.blocks.drain(index..), session);
                self.stat = None;
                return ended.map(|_| false);
            }
        };
        let block = &mut self.blocks[index];
        let is_short = len < block.len;
        (block.len, block.state) = (len.min(block.len), BlockState::Received(reply));
        if is_short {
            // A short read before the end of the file reveals the server's limit.
            if len >= 4096 && self.stat.is_some_and(|stat| block.end() < stat.size) {
                session.max_read_bytes = session.max_read_bytes.min(len.max(16 << 10));
            }
            discard(self.blocks.drain(index + 1..), session);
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
            discard(self.blocks.drain(..), session);
            self.sequential_start = offset;
        }
        // An unfinished line is read again, so the block before the current one is kept too.
        while self.blocks.get(1).is_some_and(|second| second.end() <= offset) {
            discard(self.blocks.pop_front(), session);
        }
        self.request(offset, offset + buffer.len() as u64, session)?;
        let Some(index) = self.blocks.iter().position(|block| offset < block.end()) else { return Ok(0) };
        if !self.receive(index, session)? {
            return Ok(0);
        }
        let block = &self.blocks[index];
        let BlockState::Received(reply) = &block.state else { return Ok(0) };
        let data = reply.body.get(DATA_OFFSET + (offset - block.offset) as usize..DATA_OFFSET + block.len);
        let read = io::Read::read(&mut data.unwrap_or_default(), buffer)?;
        self.position = offset + read as u64;
        Ok(read)
    }

    fn stat(&mut self) -> io::Result<Located> {
        // While there is more to read, a new request would only stall the reads in flight.
        if let Some(stat) = self.stat.filter(|stat| self.position < stat.size) {
            return Ok(Located { stat, is_deleted: false });
        }
        let mut session = self.session.lock();
        discard(self.blocks.drain(..), &mut session);
        let (_, stat) =
            session.call(packet::FSTAT, &self.handle, &[])?.expect(packet::ATTRS)?.attributes()?;
        Ok(Located { stat: *self.stat.insert(with_path_as_inode(stat, &self.path)), is_deleted: false })
    }
}

impl Drop for RemoteFile {
    fn drop(&mut self) {
        let mut session = self.session.lock();
        discard(self.blocks.drain(..), &mut session);
        session.close(&self.handle);
    }
}
