//! `chanbox:connector/host`.

use chanbox_core::Escaped;

use super::{
    bindings::imported::{
        host::{Host, Level},
        types::Connection,
    },
    state::InstanceState,
};

const MAX_CONDITIONS: usize = 16;

impl Host for InstanceState {
    fn config(&mut self) -> wasmtime::Result<String> {
        Ok(self.call_gate.gate.settings.guest_json.clone())
    }

    fn current_connection(&mut self) -> wasmtime::Result<Option<Connection>> {
        Ok(self.channel.connection.lock().clone())
    }

    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        self.channel.log.write_line(level, &message);
        Ok(())
    }

    fn set_condition(&mut self, key: String, message: Option<String>) -> wasmtime::Result<()> {
        let key = Escaped::truncated(&key, 100).to_string();
        let mut conditions = self.channel.conditions.lock();
        match message {
            None => {
                conditions.remove(&key);
            }
            Some(message) if conditions.len() < MAX_CONDITIONS || conditions.contains_key(&key) => {
                conditions.insert(key, Escaped::truncated(&message, 300).to_string());
            }
            Some(_) => {}
        }
        Ok(())
    }
}
