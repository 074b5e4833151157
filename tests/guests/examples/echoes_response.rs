//! Requests a path of the service, and returns its config and the complete response. Also echoes a webhook request.

use guests::*;

guest! {
    fn action(&self, action: &Action) -> Result<Value> {
        let response = send_get(&format!("{ORIGIN}{}", action.arguments::<Value>()?["path"].as_str().unwrap()))?;
        let headers: Vec<_> = response.headers.iter().map(|header| [&header.name, &header.value]).collect();
        let body = String::from_utf8_lossy(&response.body);
        Ok(json!({ "config": host::config::<Value>()?, "headers": headers, "body": body }))
    }

    fn webhook(&self, request: &WebhookRequest) -> Result<Vec<Entry>> {
        Err(Error::failed(format!("{:?} {}", request.headers, String::from_utf8_lossy(&request.body))))
    }
}
