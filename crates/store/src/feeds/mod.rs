//! The feeds of a state folder, as an operator sees them.

pub(crate) mod causes;
pub(crate) mod filter;
pub(crate) mod view;
