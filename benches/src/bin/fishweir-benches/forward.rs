//! A sender of Fluentd's forward protocol. Only its last message asks for an acknowledgement, which covers them all.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};
use rmp::encode::{write_array_len, write_ext_meta, write_map_len, write_str};

const OPTIONS: &[u8] = b"\x81\xa5chunk\xa4last";
const ACK: &[u8] = b"\x81\xa3ack\xa4last";
const DOCKER_FIELDS: [(&str, &str); 3] = [
    ("container_id", "8f2a41c7d09b5e63a1f47c20b98d3e5f6a7c8091b2d3e4f5061728394a5b6c7d"),
    ("container_name", "/shop"),
    ("source", "stdout"),
];

/// One entry to a message gives the Message mode with Docker's fields, and more give the Forward mode.
pub(crate) fn encode(text: &str, entries_per_message: usize) -> Result<Vec<Vec<u8>>> {
    let (lines, mut out) = (text.lines().collect::<Vec<_>>(), Vec::new());
    let (messages, is_docker) = (lines.len().div_ceil(entries_per_message), entries_per_message == 1);
    let fields = if is_docker { &DOCKER_FIELDS[..] } else { &[] };
    for (number, lines) in (1..).zip(lines.chunks(entries_per_message)) {
        write_array_len(&mut out, 2 + u32::from(is_docker) + u32::from(number == messages))?;
        write_str(&mut out, "access")?;
        if !is_docker {
            write_array_len(&mut out, lines.len() as u32)?;
        }
        for line in lines {
            if !is_docker {
                write_array_len(&mut out, 2)?;
            }
            write_ext_meta(&mut out, 8, 0)?;
            out.extend([1_767_225_600_u32, 250_000_000].map(u32::to_be_bytes).as_flattened());
            write_map_len(&mut out, fields.len() as u32 + 1)?;
            for (name, value) in fields.iter().chain([&("log", *line)]) {
                write_str(&mut out, name)?;
                write_str(&mut out, value)?;
            }
        }
    }
    out.extend(OPTIONS);
    Ok(vec![out])
}

pub(crate) fn send(pieces: &[Vec<u8>], to: SocketAddr) -> Result<()> {
    let (mut stream, mut reply) = (TcpStream::connect(to)?, [0; ACK.len()]);
    pieces.iter().try_for_each(|piece| stream.write_all(piece))?;
    stream.read_exact(&mut reply)?;
    ensure!(reply == ACK, "the last message was not acknowledged");
    Ok(())
}
