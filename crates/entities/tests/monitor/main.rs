//! The monitor, driven on virtual time.
#![cfg(test)]

mod causes;
mod hosts;
mod inspections;
mod learning;
mod month;
mod producers;
mod rig;
mod saving;
mod states;
