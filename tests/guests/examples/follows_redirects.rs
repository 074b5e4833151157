//! Requests forged URLs, then follows the service's redirect.

use guests::*;

guest! {
    fn action(&self, action: &Action) -> Result<Value> {
        let response = send_get(&format!("{ORIGIN}{}", action.arguments::<Value>()?["path"].as_str().unwrap()))?;
        let location = &response.headers.iter().find(|header| header.name == "location").unwrap().value;
        let forged_urls = ["https://a.cdn.test/forged".into(), format!("{location}&forged=1")];
        let forged_url_allowed = forged_urls.iter().any(|url| send_get(url).is_ok());
        Ok(json!({ "forged_url_allowed": forged_url_allowed, "followed": send_get(location)?.status }))
    }
}
