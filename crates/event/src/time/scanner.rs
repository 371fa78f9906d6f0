use super::keywords::Keywords;

/// Reads small tokens from the front of some text. What fails to match is not consumed.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a>(pub(super) &'a [u8]);

impl<'a> Scanner<'a> {
    /// The byte `ahead` places on, or NUL past the end.
    #[inline]
    pub(super) fn peek(&self, ahead: usize) -> u8 {
        self.0.get(ahead).copied().unwrap_or(0)
    }

    #[inline]
    pub(super) fn skip(&mut self, len: usize) {
        self.0 = self.0.get(len..).unwrap_or_default();
    }

    #[inline]
    pub(super) fn eat(&mut self, token: &[u8]) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    #[inline]
    pub(super) fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first()?;
        bytes.iter().find(|byte| *byte == first)?;
        self.0 = rest;
        Some(*first)
    }

    /// Takes the first of `tokens` that comes next, and gives its index.
    pub(super) fn any_of(&mut self, tokens: &[&str]) -> Option<usize> {
        tokens.iter().position(|token| self.eat(token.as_bytes()))
    }

    /// The number, from 1, of the next word among `names`. It may be in any case, and cut to three letters.
    #[inline]
    pub(super) fn name<const N: usize>(&mut self, names: &Keywords<N>) -> Option<u32> {
        let (index, name) = names.by_prefix(self.0)?;
        self.attempt(|scanner| {
            let word = scanner.take(10, is_letter);
            (word.len() >= 3 && word.eq_ignore_ascii_case(name.get(..word.len())?))
                .then_some(index as u32 + 1)
        })
    }

    /// Takes up to `most` bytes that pass `test`.
    #[inline]
    pub(super) fn take(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let len = self.0.iter().take(most).take_while(|byte| test(byte)).count();
        let (taken, rest) = self.0.split_at(len);
        self.0 = rest;
        taken
    }

    /// Takes up to `most` digits, which is at most 19: their value and how many there were.
    #[inline]
    pub(super) fn digits(&mut self, most: usize) -> (u64, usize) {
        let (mut value, mut len) = (0, 0);
        while len < most && self.peek(len).is_ascii_digit() {
            value = value * 10 + u64::from(self.peek(len) - b'0');
            len += 1;
        }
        self.skip(len);
        (value, len)
    }

    /// A number of one or two digits.
    #[inline]
    pub(super) fn short_number(&mut self) -> Option<u32> {
        let (value, len) = self.digits(2);
        (len > 0).then_some(value as u32)
    }

    #[inline]
    pub(super) fn two_digits(&mut self) -> Option<u32> {
        let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(u32::from(tens - b'0') * 10 + u32::from(ones - b'0'))
    }

    /// The digits after a decimal point, as nanoseconds.
    #[inline]
    pub(super) fn fraction(&mut self) -> u32 {
        const SCALE: [u32; 10] = [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
        let (value, len) = self.digits(9);
        if len == 9 {
            self.take(16, u8::is_ascii_digit);
        }
        value as u32 * SCALE[len]
    }

    /// Runs `read`, and undoes it if it fails.
    #[inline]
    pub(super) fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }
}

/// Turns a condition into something for `?`.
#[inline]
pub(super) fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

#[inline]
pub(super) fn is_letter(byte: &u8) -> bool {
    byte.is_ascii_alphabetic() || !byte.is_ascii()
}
