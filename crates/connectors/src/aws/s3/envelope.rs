//! Turns the JSON that AWS writes without line endings into a line for each record.

use std::io::{self, Read};

/// Enough to see an envelope's opening, however it is indented.
pub(super) const OPENING_BYTES: usize = 256;
const READ_BYTES: usize = 64 << 10;

/// What a document's first bytes say that it is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    /// CloudTrail's `{"Records":[`, with its length.
    Records(usize),
    /// A CloudWatch Logs subscription's message. Firehose writes them back to back.
    Message,
}

fn opening(head: &[u8]) -> Option<Opening> {
    let head = &head[..head.len().min(OPENING_BYTES)];
    let after = |tokens: &[&str]| {
        tokens.iter().try_fold(head, |rest, token| rest.trim_ascii_start().strip_prefix(token.as_bytes()))
    };
    match after(&["{", "\"Records\"", ":", "["]) {
        Some(rest) => Some(Opening::Records(head.len() - rest.len())),
        None => ["\"DATA_MESSAGE\"", "\"CONTROL_MESSAGE\""]
            .into_iter()
            .find_map(|kind| after(&["{", "\"messageType\"", ":", kind]))
            .map(|_| Opening::Message),
    }
}

/// Whether an object that starts with `head` is for [`Unwrapped`].
pub(super) fn is_wrapped(head: &[u8]) -> bool {
    opening(head).is_some()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeDocument,
    /// In the list of records, or in a message.
    Inside {
        is_list: bool,
    },
    AfterList,
    /// In text that is passed on as it is, up to the end of its line.
    Line,
}

/// Leaves out only an envelope's own punctuation, and white space between tokens. It checks no JSON, so what
/// is not JSON after all still comes through. What it gives does not depend on where reads were cut.
pub(super) struct Unwrapped<R> {
    reader: R,
    input: Vec<u8>,
    has_ended: bool,
    /// Comes after the text that was read before it.
    error: Option<io::Error>,
    output: Vec<u8>,
    given: usize,
    place: Place,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl<R: Read> Unwrapped<R> {
    pub(super) fn new(reader: R) -> Self {
        Self {
            reader,
            input: Vec::new(),
            has_ended: false,
            error: None,
            output: Vec::new(),
            given: 0,
            place: Place::BeforeDocument,
            depth: 0,
            in_string: false,
            is_escaped: false,
        }
    }

    /// Deals with the start of `input`, and returns how many bytes that was, or nothing if it needs more.
    fn step(&mut self, input: &[u8]) -> Option<usize> {
        let first = *input.first()?;
        match self.place {
            Place::Inside { is_list } => return Some(self.copy_json(input, is_list)),
            Place::Line => {
                let end = memchr::memchr(b'\n', input).map(|at| at + 1);
                self.output.extend(&input[..end.unwrap_or(input.len())]);
                self.place = end.map_or(Place::Line, |_| Place::BeforeDocument);
                return end.or(Some(input.len()));
            }
            _ if first.is_ascii_whitespace() => return Some(1),
            Place::AfterList => {
                self.place = if first == b'}' { Place::BeforeDocument } else { Place::Line };
                return Some(usize::from(first == b'}'));
            }
            Place::BeforeDocument if input.len() < OPENING_BYTES && !self.has_ended => return None,
            Place::BeforeDocument => {}
        }
        let used;
        (self.place, used) = match opening(input) {
            Some(Opening::Records(len)) => (Place::Inside { is_list: true }, len),
            Some(Opening::Message) => (Place::Inside { is_list: false }, 0),
            None => (Place::Line, 0),
        };
        Some(used)
    }

    /// Copies up to the end of a record or of `input`.
    fn copy_json(&mut self, input: &[u8], is_list: bool) -> usize {
        let (mut at, mut copied) = (0, 0);
        while let Some(&byte) = input.get(at) {
            at += 1;
            if self.in_string {
                if !std::mem::take(&mut self.is_escaped) {
                    (self.in_string, self.is_escaped) = (byte != b'"', byte == b'\\');
                }
                if self.in_string && !self.is_escaped {
                    at += memchr::memchr2(b'"', b'\\', &input[at..]).unwrap_or(input.len() - at);
                }
                continue;
            }
            let (end, next) = match (byte, self.depth) {
                (b',', 0) => (at - 1, self.place),
                (b']', 0) => (at - 1, Place::AfterList),
                (b'}', 1) if !is_list => (at, Place::BeforeDocument),
                _ => {
                    match byte {
                        b'"' => self.in_string = true,
                        b'{' | b'[' => self.depth += 1,
                        b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                        b' ' | b'\t' | b'\r' | b'\n' => {
                            self.output.extend(&input[copied..at - 1]);
                            copied = at;
                        }
                        _ => {}
                    }
                    continue;
                }
            };
            self.output.extend(&input[copied..end]);
            self.output.push(b'\n');
            (self.place, self.depth) = (next, 0);
            return at;
        }
        self.output.extend(&input[copied..]);
        at
    }
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.output.len() && !self.has_ended {
            if let Some(error) = self.error.take() {
                return Err(error);
            }
            let (mut input, mut used) = (std::mem::take(&mut self.input), 0);
            match (&mut self.reader).take(READ_BYTES as u64).read_to_end(&mut input) {
                Ok(read) => self.has_ended = read < READ_BYTES,
                Err(error) => self.error = Some(error),
            }
            self.output.clear();
            self.given = 0;
            while let Some(len) = self.step(&input[used..]) {
                used += len;
            }
            input.drain(..used);
            self.input = input;
        }
        let len = (&self.output[self.given..]).read(buffer)?;
        self.given += len;
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unwrapped(text: &str) -> String {
        assert!(is_wrapped(text.as_bytes()));
        io::read_to_string(Unwrapped::new(text.as_bytes())).unwrap()
    }

    #[test]
    fn records_become_lines_whether_packed_or_indented() {
        let records = [r#"{"a":"x, \"y\"] }\\","b":[1,{"c":2}]}"#, r#"{"Records":[{}]}"#];
        let lines = records.join("\n") + "\n";
        assert_eq!(unwrapped(&format!(r#"{{"Records":[{}]}}"#, records.join(","))), lines);
        let value: serde_json::Value =
            serde_json::from_str(&format!(r#"{{"Records":[{}]}}"#, records.join(","))).unwrap();
        assert_eq!(unwrapped(&format!("{value:#}\n").replace('\n', "\r\n")), lines);
    }

    #[test]
    fn documents_may_follow_one_another_across_reads() {
        let text = r#"{"Records":[{"n":"\\\""},{"n":2}]}{"messageType":"DATA_MESSAGE","e":[{"m":"}{"}]}"#;
        let lines =
            "{\"n\":\"\\\\\\\"\"}\n{\"n\":2}\n{\"messageType\":\"DATA_MESSAGE\",\"e\":[{\"m\":\"}{\"}]}\n";
        // An odd length puts the end of some read at each place in the text.
        let text = format!("{text:len$}", len = text.len() | 1);
        assert!(unwrapped(&text.repeat(READ_BYTES)) == lines.repeat(READ_BYTES));
    }

    #[test]
    fn what_is_not_a_record_is_kept() {
        let text = "{\"Records\":[1],\"next\":2}\nplain text\n{\"Records\":[{\"cut\":";
        assert_eq!(unwrapped(text), "1\n,\"next\":2}\nplain text\n{\"cut\":");
    }
}
