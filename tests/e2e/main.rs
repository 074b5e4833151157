//! End-to-end tests: the real binary and library, real components and SQLite, and loopback services.

mod acp;
mod agent;
mod cli;
mod conformance;
mod docs;
mod examples;
mod github;
mod matrix;
mod mcp;
mod network;
mod official_clients;
mod real_model;
mod sdk;
mod send_failures;
mod serve;
mod sockets;
mod telegram;
mod tui;
mod webhook;
mod workers;
