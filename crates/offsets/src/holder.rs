use serde::{Deserialize, Serialize};

/// The kind of file that holds a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Holder {
    /// One that is not compressed.
    #[default]
    Plain,
    /// A compressed one.
    Archive,
    /// None: the name in its row is free, or belongs to a later file.
    Gone,
    /// A plain one whose last line waits for its newline.
    Unterminated,
}

impl Holder {
    /// Every holder.
    pub const ALL: [Self; 4] = [Self::Plain, Self::Archive, Self::Gone, Self::Unterminated];

    /// The name that is stored and shown, such as `archive`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Archive => "archive",
            Self::Gone => "gone",
            Self::Unterminated => "unterminated",
        }
    }
}
