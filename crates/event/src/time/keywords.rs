/// A short list of words, matched in any case. Two table reads reject most absent words.
pub(super) struct Keywords<const N: usize> {
    words: [&'static str; N],
    /// For each first byte, a bit for each word that it begins.
    by_first: [u32; 256],
    /// Likewise for each second byte.
    by_second: [u32; 256],
}

impl<const N: usize> Keywords<N> {
    /// Takes up to 32 words, none of them empty.
    pub(super) const fn new(words: [&'static str; N]) -> Self {
        let (mut by_first, mut by_second) = ([0; 256], [0; 256]);
        let mut index = 0;
        while index < N {
            let word = words[index].as_bytes();
            by_first[(word[0] | 0x20) as usize] |= 1 << index;
            by_second[if word.len() > 1 { word[1] | 0x20 } else { 0 } as usize] |= 1 << index;
            index += 1;
        }
        Self { words, by_first, by_second }
    }

    /// The words that begin with the same two letters as `text`, and their indexes.
    #[inline]
    fn candidates(&self, text: &[u8]) -> impl Iterator<Item = (usize, &'static [u8])> {
        let letter = |at: usize| text.get(at).map_or(0, |byte| usize::from(byte | 0x20));
        let mut left = self.by_first[letter(0)] & self.by_second[letter(1)];
        std::iter::from_fn(move || {
            let index = left.trailing_zeros() as usize;
            let word = self.words.get(index)?;
            left &= left - 1;
            Some((index, word.as_bytes()))
        })
    }

    /// The word that begins with the same three letters as `text`, and its index.
    #[inline]
    pub(super) fn by_prefix(&self, text: &[u8]) -> Option<(usize, &'static [u8])> {
        let third = text.get(2)? | 0x20;
        self.candidates(text).find(|(_, word)| word.get(2) == Some(&third))
    }

    #[inline]
    pub(super) fn position(&self, word: &[u8]) -> Option<usize> {
        self.candidates(word).find(|(_, known)| known.eq_ignore_ascii_case(word)).map(|(index, _)| index)
    }
}
