//! The names of months and weekdays.

use super::keywords::Keywords;
use super::scanner::{Scanner, is_letter, require};

#[rustfmt::skip]
const ENGLISH: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december",
];
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
static MONTHS: Keywords<12> = Keywords::new(ENGLISH);
pub(super) static WEEKDAYS: Keywords<7> = Keywords::new(DAYS);

/// Each month in Danish, Dutch, Finnish, French, German, Hungarian, Indonesian, Italian, Norwegian, Polish,
/// Portuguese, Romanian, Russian, Spanish, Swedish and Turkish, where English does not already spell it.
#[rustfmt::skip]
const OTHERS: [&str; 12] = [
    "januari januar január janvier janeiro jänner enero gennaio ianuarie tammikuuta stycznia ocak января январь",
    "februari február februarie février fevrier fevereiro febrero febbraio helmikuuta lutego şubat февраля февраль",
    "märz mrz maerz maart mrt mars marts martie marzo março marca március maret maaliskuuta марта",
    "aprile aprilie április avril abril huhtikuuta kwietnia nisan апреля апрель",
    "maio maja mayo maggio mei május mayıs toukokuuta мая май",
    "junio junho juin június giugno iunie kesäkuuta czerwca haziran июня июнь",
    "julio julho juillet július luglio iulie heinäkuuta lipca temmuz июля июль",
    "augusti augustus augusztus août aout agosto agustus ags agt elokuuta sierpnia ağustos августа",
    "septembre septembrie septiembre setembro settembre szeptember syyskuuta września eylül сентября сентябрь",
    "oktober október octobre octombrie octubre ottobre outubro lokakuuta października ekim октября октябрь",
    "novembre novembro noviembre noiembrie marraskuuta listopada kasım ноября ноябрь нояб",
    "dezember dezembro décembre decembre decembrie diciembre dicembre desember joulukuuta grudnia aralık декабря декабрь",
];
/// A date's time of day begins within this many bytes of its month.
const CLOCK_REACH_BYTES: usize = 24;

/// The three-byte prefixes of all names. The low five bits of the first two bytes select a row, and those of
/// the third a bit in it.
static BEGINNINGS: [u32; 1024] = beginnings(beginnings(beginnings([0; 1024], &ENGLISH), &DAYS), &OTHERS);

const fn beginnings(mut table: [u32; 1024], lists: &[&str]) -> [u32; 1024] {
    let mut list = 0;
    while list < lists.len() {
        let (names, mut at) = (lists[list].as_bytes(), 0);
        while at + 2 < names.len() {
            if at == 0 || names[at - 1] == b' ' {
                table[row(names[at], names[at + 1])] |= 1 << (names[at + 2] % 32);
            }
            at += 1;
        }
        list += 1;
    }
    table
}

const fn row(first: u8, second: u8) -> usize {
    first as usize % 32 * 32 + second as usize % 32
}

/// Whether a month's or a weekday's name could begin `text`, in any case, with more of a date after it.
#[inline]
pub(super) fn may_begin(text: &[u8]) -> bool {
    let [first, second, third, ref rest @ ..] = *text else { return false };
    (BEGINNINGS[row(first, second)] >> (third % 32) & 1 == 1 || (first | second | third) >= 0x80)
        && matches!(rest.iter().take(24).find(|byte| !is_letter(byte)), Some(b' ' | b',' | b'-'..=b'9'))
}

/// The month that comes next, from 1: a name, whole or cut to three letters or more, or a number with the
/// Chinese or Korean sign for a month.
#[inline]
pub(super) fn read(scanner: &mut Scanner<'_>) -> Option<u32> {
    scanner.name(&MONTHS).or_else(|| scanner.attempt(other))
}

fn other(scanner: &mut Scanner<'_>) -> Option<u32> {
    if let Some(month) = scanner.short_number() {
        return scanner.any_of(&["月", "월"]).map(|_| month);
    }
    let word = scanner.take(24, is_letter);
    // Going through the names is slow, and most words have no number and time of day after them.
    let ahead = &scanner.0[..scanner.0.len().min(CLOCK_REACH_BYTES)];
    require(
        ahead.first().is_some_and(|gap| b" -/.,".contains(gap))
            && ahead.iter().take(5).any(u8::is_ascii_digit),
    )?;
    require(memchr::memchr_iter(b':', ahead).any(|at| at > 0 && ahead[at - 1].is_ascii_digit()))?;
    let word = str::from_utf8(word).ok().filter(|word| word.chars().nth(2).is_some())?;
    let (mut lower, mut len) = ([0; 80], 0);
    for letter in word.chars().flat_map(char::to_lowercase) {
        len += letter.encode_utf8(&mut lower[len..]).len();
    }
    let finder = memchr::memmem::Finder::new(&lower[..len]);
    let has_name = |names: &[u8]| finder.find_iter(names).any(|at| at == 0 || names[at - 1] == b' ');
    let mut months = (1..).zip(OTHERS).filter(|(_, names)| has_name(names.as_bytes()));
    // The French `jui` could be either of two.
    months.next().filter(|_| months.next().is_none()).map(|(month, _)| month)
}
