//! Log files as a fishweir source and destination.
