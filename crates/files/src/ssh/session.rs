//! One SFTP session, with any number of requests in flight.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fishweir_seekstate::Stat;

use super::client::{Client, disconnected};
use super::packet::{self, HEADER_BYTES, Reply};
use crate::volume::Kind;

const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_LISTED: usize = 2_000_000;
/// Every server must accept reads of this size.
const SMALL_READ_BYTES: usize = 32 << 10;
/// The versions of OpenSSH that announce `limits@openssh.com` accept reads of this size.
const LARGE_READ_BYTES: usize = 255 << 10;
const MAX_SPARE_BUFFERS: usize = 8;

pub(super) struct Session {
    client: Client,
    next_id: u32,
    /// The requests that have not been abandoned, each with its reply once that has arrived.
    pending: HashMap<u32, Option<Reply>>,
    spare_buffers: Vec<Vec<u8>>,
    failure: Option<String>,
    /// The largest read to request.
    pub(super) max_read_bytes: usize,
}

impl Session {
    pub(super) fn start(mut client: Client) -> io::Result<Self> {
        client.send(&[0, 0, 0, 5, packet::INIT, 0, 0, 0, 3])?;
        let (pending, spare_buffers) = Default::default();
        let mut session = Self {
            client,
            next_id: 0,
            pending,
            spare_buffers,
            failure: None,
            max_read_bytes: SMALL_READ_BYTES,
        };
        let (version, reply) = session.receive()?;
        if (reply.kind, version) != (packet::VERSION, 3) {
            return Err(disconnected("its server does not speak SFTP version 3"));
        }
        if memchr::memmem::find(&reply.body, b"limits@openssh.com").is_some() {
            session.max_read_bytes = LARGE_READ_BYTES;
        }
        Ok(session)
    }

    /// The error that ended the session, if one has.
    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Runs `step` unless the session has ended. An error from `step` ends the session.
    fn try_step<T>(&mut self, step: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        match &self.failure {
            Some(failure) => Err(disconnected(failure)),
            None => step(self).map_err(|error| disconnected(&*self.failure.insert(error.to_string()))),
        }
    }

    fn receive(&mut self) -> io::Result<(u32, Reply)> {
        let mut header = [0; HEADER_BYTES];
        self.client.receive(&mut header)?;
        let [l0, l1, l2, l3, kind, id @ ..] = header;
        let len = (u32::from_be_bytes([l0, l1, l2, l3]) as usize).wrapping_sub(5);
        if len > MAX_REPLY_BYTES {
            return Err(disconnected(
                "its reply is not SFTP; does the account's shell print something at login?",
            ));
        }
        let mut body =
            if kind == packet::DATA { self.spare_buffers.pop().unwrap_or_default() } else { Vec::new() };
        body.resize(len, 0);
        self.client.receive(&mut body)?;
        Ok((u32::from_be_bytes(id), Reply { kind, body }))
    }

    /// Sends a request, and returns the id to [`wait`](Self::wait) for or to [`abandon`](Self::abandon).
    pub(super) fn send(&mut self, kind: u8, target: &[u8], rest: &[u8]) -> io::Result<u32> {
        self.next_id = self.next_id.wrapping_add(1);
        self.try_step(|session| session.client.send(&packet::request(kind, session.next_id, target, rest)))?;
        self.pending.insert(self.next_id, None);
        Ok(self.next_id)
    }

    pub(super) fn wait(&mut self, id: u32) -> io::Result<Reply> {
        loop {
            if let Some(reply) = self.pending.get_mut(&id).and_then(Option::take) {
                self.pending.remove(&id);
                return Ok(reply);
            }
            let (id, reply) = self.try_step(Self::receive)?;
            if let Some(slot) = self.pending.get_mut(&id) {
                *slot = Some(reply);
            }
        }
    }

    pub(super) fn abandon(&mut self, id: u32) {
        self.pending.remove(&id);
    }

    /// Keeps the buffer of a reply for reuse.
    pub(super) fn recycle(&mut self, body: Vec<u8>) {
        if self.spare_buffers.len() < MAX_SPARE_BUFFERS {
            self.spare_buffers.push(body);
        }
    }

    pub(super) fn call(&mut self, kind: u8, target: &[u8], rest: &[u8]) -> io::Result<Reply> {
        let id = self.send(kind, target, rest)?;
        self.wait(id)
    }

    pub(super) fn close(&mut self, handle: &[u8]) {
        if let Ok(id) = self.send(packet::CLOSE, handle, &[]) {
            self.abandon(id);
        }
    }

    pub(super) fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        self.call(packet::LSTAT, path.as_os_str().as_bytes(), &[])?.expect(packet::ATTRS)?.attributes()
    }

    pub(super) fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        let reply = self.call(packet::REALPATH, path.as_os_str().as_bytes(), &[])?;
        let mut fields = reply.expect(packet::NAME)?;
        fields.u32()?;
        Ok(OsStr::from_bytes(fields.bytes()?).into())
    }

    pub(super) fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, (Kind, Stat))>> {
        let reply = self.call(packet::OPENDIR, folder.as_os_str().as_bytes(), &[])?;
        let handle = reply.expect(packet::HANDLE)?.bytes()?;
        let entries = self.read_folder(handle);
        self.close(handle);
        entries
    }

    fn read_folder(&mut self, handle: &[u8]) -> io::Result<Vec<(OsString, (Kind, Stat))>> {
        let (mut entries, mut seen) = (Vec::new(), 0);
        while seen <= MAX_LISTED {
            let reply = self.call(packet::READDIR, handle, &[])?;
            let Some(mut fields) = reply.fields(packet::NAME)? else { return Ok(entries) };
            let count = fields.u32()?;
            seen += (count as usize).max(1);
            for _ in 0..count {
                let (name, _long_name, attributes) = (fields.bytes()?, fields.bytes()?, fields.attributes()?);
                // A name with a slash would lead out of the folder.
                if !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') {
                    entries.push((OsStr::from_bytes(name).into(), attributes));
                }
            }
        }
        Err(io::Error::other(format!("it has more than {MAX_LISTED} entries")))
    }
}
