//! The monitor, driven on virtual time.
#![cfg(test)]

mod inspections;
mod rig;
mod saving;
mod states;
