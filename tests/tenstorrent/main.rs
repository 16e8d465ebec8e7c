//! The Tenstorrent source: on emulated cores, on simulated chips, and as a plain header.

#[path = "../common/answer_key.rs"]
mod answer_key;
#[path = "../common/mod.rs"]
mod common;

mod decoder;
mod emulator;
mod simulator;
