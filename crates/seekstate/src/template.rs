//! Path templates, which are learned from where a log's rotations turn up.
//!
//! If `logs/app.log` turns up as `logs.1/app.log`, its later generations are looked for in `logs.N/app.log`:
//! each run of digits in the path becomes a wildcard.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::name::{
    MIN_HEX_DIGITS, date_len, digit_runs, folder_of, form, has_day_or_month, name_of, os_string,
};
use crate::{Name, Stat};

/// Stands for a run of digits. No name has this byte.
const WILDCARD: u8 = 0;

/// Where one log's generations go, outside its own family. Its serde form is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RotationTemplate {
    /// A folder, with wildcards. The log's usual rotation names match there, whatever `name` is.
    pub(crate) folder: OsString,
    /// Another name that matches, with wildcards and without an archive's extension.
    pub(crate) name: Option<Vec<u8>>,
    /// A file that matches `name` and was born before this is another program's.
    pub(crate) born_ns: i64,
    /// Until the folders have been scanned once, the file that the template was learned from. Older files are
    /// skipped as history.
    #[serde(skip)]
    pub(crate) history: Option<Stat>,
}

/// `name` with wildcards for its digits, except within `kept`. The 1 in `web1.log.2` belongs to the log's own
/// name, and tells it from `web2.log`.
fn with_wildcards(name: &[u8], kept: &[u8]) -> Vec<u8> {
    match memchr::memmem::find(name, kept).filter(|_| kept.iter().any(|byte| !byte.is_ascii_digit())) {
        Some(at) => [&form(&name[..at]), kept, &form(&name[at + kept.len()..])].concat(),
        None => form(name),
    }
}

/// One component of a link's new target `is`, with wildcards from the part where it differs from `was`.
fn with_wildcards_where_changed((was, is): (&OsStr, &OsStr)) -> OsString {
    let (was, is) = (was.as_encoded_bytes(), is.as_encoded_bytes());
    let same = was.iter().zip(is).take_while(|(was, is)| was == is).count();
    let same = digit_runs(was).find(|run| run.contains(&same)).map_or(same, |run| run.start);
    let kept = if was == is && !was.iter().all(u8::is_ascii_digit) {
        same
    } else {
        // Only `web1` is kept of `web1-2027-01-30.log`, because the month and the year will change too.
        let word =
            was[..same].iter().rposition(|byte| byte.is_ascii_alphabetic() && !byte.is_ascii_hexdigit());
        let word_end = |at| Some(at + was[at..same].iter().position(|it| !it.is_ascii_alphanumeric())?);
        word.and_then(word_end).unwrap_or(0)
    };
    os_string(&[&is[..kept], &form(&is[kept..])].concat())
}

fn fits(template: &[u8], name: &[u8]) -> bool {
    let Some(at) = memchr::memchr(WILDCARD, template) else { return template == name };
    let Some(rest) = name.strip_prefix(&template[..at]) else { return false };
    let run = |is_digit: fn(&u8) -> bool| rest.iter().take_while(|byte| is_digit(byte)).count();
    let (decimal, hex, date) = (run(u8::is_ascii_digit), run(u8::is_ascii_hexdigit), date_len(rest));
    let is_rest = |len: usize| len > 0 && fits(&template[at + 1..], &rest[len..]);
    (hex >= MIN_HEX_DIGITS && hex > decimal && is_rest(hex))
        || is_rest(decimal)
        || (date > decimal && is_rest(date))
}

/// A small number in a name may count workers and not generations, so only files born after `last` match.
/// A name with a date or a time is always a generation's, whatever its birth time.
fn earliest_birth(path: &Path, last: &Stat) -> i64 {
    let name = Name::of(path);
    if name.is_dated() || name.has_time() || has_day_or_month(name.plain()) { 0 } else { last.born_ns }
}

impl RotationTemplate {
    /// The template for `path`, where a generation of `log` has turned up. `last` is the metadata that the
    /// generation had when it was last seen.
    pub fn new(log: &Path, last: &Stat, path: &Path) -> Self {
        let (home, name) = (folder_of(log), Name::of(path));
        let shared = home.iter().zip(folder_of(path)).take_while(|(ours, theirs)| ours == theirs).count();
        let mut folder: PathBuf = home.iter().take(shared).collect();
        let parts = folder_of(path).iter().skip(shared);
        folder.extend(parts.map(|part| os_string(&with_wildcards(part.as_encoded_bytes(), name_of(home)))));
        let is_rotation = name.earlier_names().any(|origin| origin == name_of(log));
        let stem = Name::of(log).sourcetype().into_owned();
        Self {
            folder: folder.into(),
            name: (!is_rotation).then(|| with_wildcards(name.plain(), stem.as_bytes())),
            born_ns: earliest_birth(path, last),
            history: Some(*last),
        }
    }

    /// The template for the targets of a link that has moved from `former`, which had `last`, to `target`.
    pub(crate) fn of_link(former: &Path, last: Stat, target: &Path) -> Self {
        let path: PathBuf = former.iter().zip(target).map(with_wildcards_where_changed).collect();
        let (folder, name) = (folder_of(&path).into(), Some(name_of(&path).into()));
        Self { folder, name, born_ns: earliest_birth(target, &last), history: Some(last) }
    }

    /// Whether the file with `stat` is history: this template is new, and the file was rotated before the
    /// generation that it was learned from.
    pub fn is_history(&self, stat: &Stat) -> bool {
        self.history.is_some_and(|last| stat.modified_ns < last.modified_ns && !last.is_same_inode(stat))
    }

    /// Whether the file at `path` is another program's: it matches only by a small number, and was born before
    /// `ended_ns`, while the generation that this template was learned from was still being written.
    pub(crate) fn is_foreign(&self, path: &Path, born_ns: i64, ended_ns: i64) -> bool {
        self.is_numbered()
            && (self.born_ns..ended_ns).contains(&born_ns)
            && self.name.as_ref().is_some_and(|template| fits(template, name_of(path)))
            && fits(self.folder.as_encoded_bytes(), folder_of(path).as_os_str().as_encoded_bytes())
    }

    /// Whether it matches by a small number in a name, which could count workers just as well.
    pub(crate) fn is_numbered(&self) -> bool {
        self.name.is_some() && self.born_ns != 0
    }

    /// The [`form`] of the names that it matches besides the log's usual rotations.
    pub(crate) fn name_form(&self) -> Vec<u8> {
        let example = self.name.iter().flatten().map(|&byte| if byte == WILDCARD { b'0' } else { byte });
        form(&example.collect::<Vec<_>>())
    }

    pub(crate) fn covers(&self, log: &Path, path: &Path, born_ns: i64) -> bool {
        let name = Name::of(path);
        let is_named = |template: &Vec<u8>| {
            // A folder that is renamed whole has the log's rotations in it too.
            [name.plain()].into_iter().chain(name.earlier_names()).any(|name| fits(template, name))
                && !(1..self.born_ns).contains(&born_ns)
        };
        path != log
            && fits(self.folder.as_encoded_bytes(), folder_of(path).as_os_str().as_encoded_bytes())
            && (name.earlier_names().any(|origin| origin == name_of(log))
                || self.name.as_ref().is_some_and(is_named))
    }

    /// The folders that it matches. `list` gives the names of a folder's sub-folders.
    pub(crate) fn folders(&self, list: &mut dyn FnMut(&Path) -> Vec<OsString>) -> Vec<PathBuf> {
        let mut folders = vec![PathBuf::new()];
        for part in Path::new(&self.folder) {
            if !part.as_encoded_bytes().contains(&WILDCARD) {
                folders.iter_mut().for_each(|folder| folder.push(part));
                continue;
            }
            let within = |folder: PathBuf| {
                let names = list(&folder)
                    .into_iter()
                    .filter(|name| fits(part.as_encoded_bytes(), name.as_encoded_bytes()));
                names.map(move |name| folder.join(name))
            };
            folders = folders.into_iter().flat_map(within).collect();
        }
        folders
    }
}
