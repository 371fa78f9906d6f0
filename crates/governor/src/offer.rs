use crate::Amount;

/// The events that one stream has in a batch. A limit that drops lowers `amount` to what may be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// Which of a [`KeyedLimit`](crate::KeyedLimit)'s limits applies. It is usually a hash.
    pub key: u64,
    /// Identifies the stream, such as one file or one sender. No two offers of a batch may have the same.
    pub stream: u64,
    /// Its events.
    pub amount: Amount,
}

pub(crate) fn total(offers: &[&mut Offer]) -> Amount {
    offers.iter().fold(Amount::NONE, |sum, offer| sum.plus(offer.amount))
}
