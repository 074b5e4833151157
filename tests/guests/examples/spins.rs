//! Busy-loops in every export.

use guests::*;

guest! {
    fn open(&self) -> Result<Connection> {
        busy_loop()
    }

    fn close(&self) -> Result<()> {
        busy_loop()
    }

    fn listen(&self, _: Option<String>) -> Result<()> {
        busy_loop()
    }

    fn send(&self, _: &Outbound) -> Result<Delivery> {
        busy_loop()
    }

    fn action(&self, _: &Action) -> Result<Value> {
        busy_loop()
    }

    fn on_event(&self, _: &ExecutionEvent) -> Result<()> {
        busy_loop()
    }

    fn activity(&self, _: &ActivityState) -> Result<()> {
        busy_loop()
    }

    fn fetch_attachment(&self, _: &Attachment) -> Result<File> {
        busy_loop()
    }

    fn webhook(&self, _: &WebhookRequest) -> Result<Vec<Entry>> {
        busy_loop()
    }
}
