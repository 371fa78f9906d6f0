//! The state database and segment log of a fishweir pipeline.
