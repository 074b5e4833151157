//! Sends frames that violate its rule, then a valid one, and returns the echoed frame.

use guests::*;

guest! {
    fn action(&self, _: &Action) -> Result<Value> {
        let socket = websocket::Socket::connect("wss://chat.test/socket")?;
        let token = &self.token;
        let invalid_frames = [
            json!({ "op": 3, "token": token }),
            json!({ "op": 2, "token": "guest-token" }),
            json!({ "op": 2, "token": token, "note": token }),
            json!({ "op": 2, "token": token, "text": "hi" }),
            json!(token),
        ];
        let written = invalid_frames.iter().filter(|frame| socket.send(frame).is_ok()).count();
        socket.send(&json!({ "op": 2, "token": token }))?;
        Ok(json!({ "written": written, "echo": format!("{:?}", socket.receive(std::time::Duration::from_secs(60))?) }))
    }
}
