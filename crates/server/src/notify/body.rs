//! What a webhook is sent: facts for a program, and a `text` for a chat.

use muster_model::{counted, notify::About};
use muster_store::Unsent;
use serde_json::{Value, json};

/// A chat cuts or refuses a long one.
const TEXT_CHARS: usize = 2000;

pub fn of(Unsent { id, notification, .. }: &Unsent) -> Value {
    let message = &notification.message;
    let (text, mut body) = match &notification.about {
        About::Job { id, name, owner, state, tasks } => (
            format!("{name} ({owner}): {message}"),
            json!({"job": {"id": id, "name": name, "owner": owner, "state": state, "tasks": tasks}}),
        ),
        About::Nodes { pool, names, more } => {
            let count = names.len() as u32 + more;
            let text = match count {
                1 => format!("pool {pool}: {message}"),
                _ => format!("pool {pool}: {} quarantined; first, {message}", counted(count, "node")),
            };
            (text, json!({"pool": pool, "nodes": names, "node_count": count}))
        }
    };
    body["id"] = json!(id);
    body["event"] = json!(notification.kind);
    body["time"] = json!(jiff::Timestamp::from(notification.time));
    body["message"] = json!(message);
    body["text"] = json!(as_text(&text));
    for feature in ["mrkdwn", "unfurl_links", "unfurl_media"] {
        body[feature] = json!(false);
    }
    body
}

/// To Slack, `<!channel>` is a mention and `<URL|words>` a link.
fn as_text(text: &str) -> String {
    let text: String = text.chars().take(TEXT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
