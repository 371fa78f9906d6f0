//! The threads, admission and commits of a fishweir pipeline.
