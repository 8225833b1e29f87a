//! The examples do what the docs say.
#![expect(dead_code, reason = "each example has a `main`")]

use std::process::Command;

use serde_json::{Value, json};
use test_support::{rabbitmq, within};

use crate::desk::Rig;

#[path = "../../examples/calls.rs"]
mod calls;
#[path = "../../examples/events.rs"]
mod events;
#[path = "../../examples/http.rs"]
mod http;
#[path = "../../examples/oneway.rs"]
mod oneway;

#[tokio::test]
async fn each_example_runs() {
    let rabbit = rabbitmq::shared().await;
    let url = rabbit.url();
    let all = async { tokio::try_join!(http::run(), calls::run(&url), oneway::run(&url), events::run(&url)) };
    let printed: [String; 4] = within("the examples", all).await.unwrap().into();
    assert_eq!(printed, ["Hello, Ada", "Hello, Ada", "Welcome, Ada", "billed order 7, shipped order 7"]);
}

#[tokio::test]
async fn a_python_client_calls_a_provider() {
    let rig = Rig::amqp().await;
    let _provider = rig.serve().await;
    let python = async |method: &str, args: Value| -> Value {
        // Debian's python3-pika is installed for this interpreter.
        let mut command = Command::new("/usr/bin/python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/call.py"));
        command.arg(format!("amqp://{}/%2f", rig.rabbit.address()));
        command.args([rig.rabbit.namespace(), "Desk", "1.0", method, &args.to_string()]);
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    };
    assert_eq!(python("echo", json!({"text": "Zoë"})).await, json!({"result": "Zoë"}));
    let error = &python("withdraw", json!([30])).await["error"];
    assert_eq!((&error["outcome"], &error["detail"]), (&json!("ran"), &json!({"Short": {"by": 20}})));
    assert_eq!(python("ecko", json!({})).await["error"]["kind"], "unknown_method");
}
