//! The protocol versions and the shutdown of an MCP server, which is a shell script here.

use std::{fs, path::Path};

use chanbox_agent::{McpConfig, McpTransport, ProcessConfig};
use chanbox_core::{CallContext, JsonObject, ToolOutput};

/// Implements only protocol 2026-07-28, so it rejects `initialize`. It appends each shutdown event to `events`.
const SERVER_SCRIPT: &str = r#"
trap 'echo terminated >> events; exit' TERM
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    cache='"resultType":"complete","ttlMs":0,"cacheScope":"private"'
    case "$line" in
        *'"initialize"'*) body='"error":{"code":-32601,"message":"method not found"}' ;;
        *server/discover*) body='"result":{'$cache',"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}' ;;
        *tools/list*) is_ready=1; body='"result":{'$cache',"tools":[{"name":"ping","inputSchema":{"type":"object"}}]}' ;;
        *tools/call*) body='"result":{"resultType":"complete","content":[{"type":"text","text":"pong"}]}' ;;
        *) continue ;;
    esac
    echo '{"jsonrpc":"2.0","id":'$id','$body'}'
done
[ -n "$is_ready" ] || exit
echo input closed >> events
if [ -n "$IGNORES_EOF" ]; then sleep 60 & wait; fi
"#;

fn build_config(directory: &Path, ignores_eof: &str) -> McpConfig {
    let process = ProcessConfig {
        command: "sh".into(),
        args: vec!["-c".into(), SERVER_SCRIPT.into()],
        working_directory: Some(directory.into()),
        env: [("IGNORES_EOF".into(), ignores_eof.into())].into(),
        ..ProcessConfig::default()
    };
    McpConfig::new("test", McpTransport::Stdio(process), vec!["ping".into()])
}

#[tokio::test]
async fn server_without_initialize_is_called_and_exits_at_the_end_of_its_input() {
    let directory = tempfile::tempdir().unwrap();
    let tools = build_config(directory.path(), "").start().await.unwrap();
    assert_eq!(tools[0].call(JsonObject::new(), &CallContext::default()).await, ToolOutput::ok("pong"));
    drop(tools);
    assert_eq!(fs::read_to_string(directory.path().join("events")).unwrap(), "input closed\n");
}

#[tokio::test]
async fn server_is_signalled_only_after_its_input_is_closed() {
    let directory = tempfile::tempdir().unwrap();
    drop(build_config(directory.path(), "1").start().await.unwrap());
    assert_eq!(fs::read_to_string(directory.path().join("events")).unwrap(), "input closed\nterminated\n");
}
