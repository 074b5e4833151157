//! Conformance tests for chanbox connectors: the library behind `chanbox check`.
//!
//! [`check_connector`] runs a connector in the real sandbox against a mock server on loopback. Each step of a
//! [`Scenario`] runs once as written, then once for each fault that can be injected into it. Each such run is a
//! *trial*. `docs/check.md` describes the scenario format, the faults and the failure conditions.
//!
//! ```no_run
//! use chanbox_conformance::{Connector, SandboxOptions, check_connector};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let connector = Connector::read("connector.wasm")?;
//! let scenario = std::fs::read_to_string("scenario.toml")?.parse()?;
//! let report = check_connector(connector, scenario, SandboxOptions::default()).await?;
//! assert!(report.has_passed(), "{report}");
//! # Ok(())
//! # }
//! ```

mod assertions;
mod call;
mod error;
mod fault;
mod generated;
mod inbox;
mod log;
mod metadata;
mod mock_server;
mod pattern;
mod plan;
mod report;
mod request;
mod runner;
mod scenario;
mod script;
mod script_entry;
mod trial;

pub use chanbox_sandbox::{Connector, SandboxOptions};
pub use error::{CheckError, ParseScenarioError};
pub use report::{Report, StepStatus, StepSummary, Usage};
pub use runner::check_connector;
pub use scenario::Scenario;
