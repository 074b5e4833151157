//! Test support for chanbox: fake platforms on loopback, clients, and a runner for the real binary.

pub mod api;
pub mod bundled;
pub mod daemon;
pub mod discord;
pub mod fake;
pub mod guests;
pub mod host;
pub mod llama;
pub mod matrix;
pub mod model;
pub mod network;
pub mod sink;
pub mod slack;
pub mod synapse;
pub mod telegram;
pub mod tmux;
pub mod wait;
pub mod webhook;
