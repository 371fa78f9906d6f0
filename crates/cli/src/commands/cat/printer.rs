//! Events as lines of standard output.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use fishweir::{Batch, Fault, FaultKind, Format, Sink, StdoutSink, Timestamp};

use super::highlight::{Highlighter, Style};
use crate::output::text::is_control;

pub(super) struct Printer {
    out: StdoutSink,
    format: Format,
    /// Whether a terminal will show the output, so that an event's control characters must be spelt out.
    escapes: bool,
    highlighter: Option<Highlighter>,
    json: Vec<u8>,
    line: Vec<u8>,
}

impl Printer {
    pub(super) fn new(format: Format, is_terminal: bool, highlighter: Option<Highlighter>) -> Self {
        // Colour in a pipe is meant for a terminal too, as through `less -R`.
        let escapes = is_terminal || highlighter.is_some();
        Self {
            out: StdoutSink::new(format),
            format,
            escapes,
            highlighter,
            json: Vec::new(),
            line: Vec::new(),
        }
    }

    pub(super) fn print(&mut self, batch: &Batch) -> Result<()> {
        if !self.escapes {
            return self.out.write(batch).map_err(output_error);
        }
        let mut lines = Vec::new();
        self.render(batch, |_, line| Ok(lines.write_all(line)?))?;
        self.write(&lines)
    }

    /// Gives `each` the time of every event, and the line that shows it, with its newline.
    pub(super) fn render(
        &mut self,
        batch: &Batch,
        mut each: impl FnMut(Timestamp, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let is_json = self.format == Format::Json;
        if let Some(mut encoder) = self.format.encoder() {
            encoder.encode(batch, &mut self.json).map_err(output_error)?;
        }
        let mut objects = self.json.split(|&byte| byte == b'\n');
        for event in batch.events() {
            let text = if is_json { objects.next().unwrap_or_default() } else { event.bytes() };
            self.line.clear();
            if self.escapes {
                let styles = self.highlighter.as_mut().map(|it| it.styles(event.id(), text));
                write_escaped(text, styles.unwrap_or_default(), is_json, &mut self.line)?;
            } else {
                self.line.extend_from_slice(text);
            }
            self.line.push(b'\n');
            each(event.time(), &self.line)?;
        }
        Ok(())
    }

    /// Writes lines that [`render`](Self::render) gave.
    pub(super) fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.out.write_encoded(&Batch::new(), lines).map_err(output_error)
    }
}

fn output_error(fault: Fault) -> anyhow::Error {
    match fault.kind() {
        FaultKind::Closed => io::Error::from(io::ErrorKind::BrokenPipe).into(),
        _ => anyhow!("{fault}"),
    }
}

/// Writes `text` in `styles`, and spells out what a terminal would act on, except tabs and newlines. JSON stays JSON.
fn write_escaped(text: &[u8], styles: &[Style], is_json: bool, out: &mut Vec<u8>) -> io::Result<()> {
    let (mut at, mut current) = (0, Style::Plain);
    let mut switch_to = |style: Option<&Style>, out: &mut Vec<u8>| {
        let style = style.copied().unwrap_or(Style::Plain);
        if std::mem::replace(&mut current, style) != style {
            out.extend_from_slice(style.escape_sequence());
        }
    };
    for chunk in text.utf8_chunks() {
        for letter in chunk.valid().chars() {
            switch_to(styles.get(at).filter(|_| letter != '\n'), out);
            let bytes = &text[at..at + letter.len_utf8()];
            at += bytes.len();
            match letter {
                _ if !is_control(letter) || matches!(letter, '\t' | '\n') => out.extend_from_slice(bytes),
                _ if is_json => write!(out, "\\u{:04x}", u32::from(letter))?,
                _ => write!(out, "{}", letter.escape_default())?,
            }
        }
        // In a terminal that is not set to UTF-8, some of these bytes are controls.
        write!(out, "{}", chunk.invalid().escape_ascii())?;
        at += chunk.invalid().len();
    }
    switch_to(None, out);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(format: Format, highlighter: Option<Highlighter>, text: &[u8]) -> String {
        let (mut batch, mut out) = (Batch::new(), Vec::new());
        batch.push(0, Timestamp::default(), text);
        Printer::new(format, true, highlighter).render(&batch, |_, line| Ok(out.write_all(line)?)).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_terminal_gets_no_control_character_of_an_event() {
        let text = "a\x1b[2J\r\u{9b}\u{202e}\x7f\té\n b";
        let raw = shown(Format::Raw, None, &[text.as_bytes(), b"\x9b"].concat());
        assert_eq!(raw, "a\\u{1b}[2J\\r\\u{9b}\\u{202e}\\u{7f}\té\n b\\x9b\n");
        let json = shown(Format::Json, None, text.as_bytes());
        assert!(!json.trim_end().contains(is_control));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["message"], text);
    }

    #[test]
    fn names_levels_and_matches_have_colours_that_end_with_the_line() {
        let line = shown(Format::Raw, Highlighter::new(Some("d.sk$"), None).ok(), b"WARN at=terror disk");
        assert_eq!(line, "\x1b[0;33mWARN\x1b[0m \x1b[0;36mat=\x1b[0mterror \x1b[0;7mdisk\x1b[0m\n");
    }
}
