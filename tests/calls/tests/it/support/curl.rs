//! HTTP requests, made by the real curl.

use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub const JSON: &str = "content-type: application/json";

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn lines(&self) -> Vec<Value> {
        self.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut pairs = self.head.lines().filter_map(|line| line.split_once(": "));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    #[track_caller]
    pub fn is_error(&self, status: u16, kind: &str, outcome: &str, text: &str) {
        let error = &self.json()["error"];
        assert_eq!(
            (self.status, &error["kind"], &error["outcome"]),
            (status, &json!(kind), &json!(outcome)),
            "{self:?}"
        );
        assert!(error["message"].as_str().unwrap().contains(text), "{text:?} is not in {error}");
    }
}

pub fn command(address: SocketAddr, path: &str, options: &[&str]) -> Command {
    let mut command = Command::new("curl");
    command
        .args(["-q", "-sSN", "--noproxy", "*", "--max-time", "60"])
        .args(options)
        .arg(format!("http://{address}{path}"));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

pub async fn request(address: SocketAddr, path: &str, options: &[&str], body: Option<&[u8]>) -> Answer {
    let mut command = command(address, path, options);
    command.arg("-i").args(body.iter().flat_map(|_| ["--data-binary", "@-"]));
    let mut child = command.stdin(Stdio::piped()).spawn().expect("curl, which scripts/test installs");
    child.stdin.take().unwrap().write_all(body.unwrap_or_default()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let (head, body) =
        text.trim_start_matches("HTTP/1.1 100 Continue\r\n\r\n").split_once("\r\n\r\n").unwrap();
    Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
}

pub async fn get(address: SocketAddr, path: &str) -> Answer {
    request(address, path, &[], None).await
}

pub async fn post(address: SocketAddr, options: &[&str], body: impl AsRef<[u8]>) -> Answer {
    request(address, "/inner", &[&["-H", JSON], options].concat(), Some(body.as_ref())).await
}

/// The body that calls `Service.method` in version 1.0.
pub fn body(target: &str, args: Value) -> String {
    let (service, method) = target.split_once('.').unwrap();
    json!({"service": service, "version": "1.0", "method": method, "args": args}).to_string()
}

pub async fn call(address: SocketAddr, target: &str, args: Value) -> Answer {
    post(address, &[], body(target, args)).await
}
