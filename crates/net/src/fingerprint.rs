//! The SHA-256 fingerprint of a certificate.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, de};

/// The SHA-256 of a certificate.
///
/// It is read from hex in either letter case, with or without colons, spaces, and a label such as the
/// `sha256 Fingerprint=` that `openssl x509 -fingerprint -sha256` prints. It displays as OpenSSL writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

/// Text that is not a [`Fingerprint`].
#[derive(Debug, thiserror::Error)]
#[error(
    "expected a SHA-256 fingerprint of 64 hex digits, as `openssl x509 -noout -fingerprint -sha256` gives"
)]
#[non_exhaustive]
pub struct FingerprintError;

impl Fingerprint {
    /// The fingerprint of a certificate in DER form.
    pub fn of(certificate: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, certificate).as_ref());
        Self(bytes)
    }
}

impl FromStr for Fingerprint {
    type Err = FingerprintError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut text = text.to_ascii_lowercase();
        text.retain(|letter| !letter.is_whitespace() && !":-=".contains(letter));
        let (digits, mut bytes) =
            (text.trim_start_matches("sha256").trim_start_matches("fingerprint"), [0; 32]);
        hex::decode_to_slice(digits, &mut bytes).map(|()| Self(bytes)).map_err(|_| FingerprintError)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

/// Deserializes one fingerprint, or a list of them.
pub(crate) fn one_or_more<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Fingerprint>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a fingerprint, or a list of them")]
    enum OneOrMore {
        One(String),
        More(Vec<String>),
    }
    let texts = match OneOrMore::deserialize(from)? {
        OneOrMore::One(text) => vec![text],
        // An empty list would pin nothing, and silently trust every authority that the system does.
        OneOrMore::More(texts) if texts.is_empty() => {
            return Err(de::Error::custom("the list has no fingerprint"));
        }
        OneOrMore::More(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
}

#[cfg(test)]
mod tests {
    use serde::de::value::{Error, SeqDeserializer};

    use super::*;

    #[test]
    fn an_empty_list_is_refused() {
        let read = |texts: Vec<String>| one_or_more(SeqDeserializer::<_, Error>::new(texts.into_iter()));
        assert_eq!(read(vec![Fingerprint::of(b"").to_string()]), Ok(vec![Fingerprint::of(b"")]));
        assert!(read(Vec::new()).is_err());
    }

    #[test]
    fn it_is_read_as_tools_print_it() {
        let wanted = Fingerprint::of(b"abc");
        let shown = wanted.to_string();
        assert!(shown.starts_with("BA:78:16:BF:") && shown.ends_with(":15:AD"), "{shown}");
        let bare = shown.replace(':', "").to_lowercase();
        let labelled = [format!("sha256 Fingerprint={shown}\n"), format!("SHA-256:{bare}")];
        for text in [shown.replace(':', " "), bare.clone(), shown].into_iter().chain(labelled) {
            assert_eq!(text.parse().ok(), Some(wanted), "{text}");
        }
        for text in ["", &bare[..40], &format!("{bare}00"), &bare.replace('a', "é")] {
            assert!(text.parse::<Fingerprint>().is_err(), "{text}");
        }
    }
}
