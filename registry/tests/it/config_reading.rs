//! `Config` from files and from the environment.

use std::collections::BTreeMap;
use std::time::Duration;

use rpc_registry::{Balancing, Config, Secret};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const SECRET: &str = "hunter2";

pub fn from_env(variables: &[(&str, &str)]) -> rpc_core::Result<Config> {
    Config::default().with_variables(variables.iter().copied())
}

pub fn from_file(table: Value) -> Config {
    serde_json::from_value(table).unwrap()
}

fn file_of(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn a_file_and_the_environment_give_the_same_settings() {
    let file = from_file(json!({
        "registry": "redis://db", "weight": 5, "timeout": "1s 500ms", "allow_plaintext": true,
        "tags": {"zone": "a", "canary": "true"}, "balancer": "least_loaded", "admin": null,
    }));
    let environment = from_env(&[
        ("RPC_REGISTRY", "redis://db\r\n"),
        ("RPC_WEIGHT", " 5"),
        ("RPC_TIMEOUT", "1500ms"),
        ("RPC_ALLOW_PLAINTEXT", "TRUE"),
        ("RPC_TAGS", "zone=a, canary=true"),
        ("RPC_BALANCER", "least-loaded"),
        ("RPC_ADMIN", ""),
        ("RPC_SERVICE_HOST", "another program's"),
    ]);
    assert_eq!(file, environment.unwrap());
    assert_eq!((file.weight, file.timeout), (Some(5), Some(Duration::from_millis(1500))));
    assert_eq!((file.balancer, file.allow_plaintext), (Some(Balancing::LeastLoaded), true));
    assert_eq!(Vec::from_iter(file.tags), pairs(&[("canary", "true"), ("zone", "a")]));
}

#[test]
fn the_environment_wins_and_leaves_the_rest() {
    let token = file_of("new\n");
    let config = from_file(json!({"weight": 5, "retries": 1, "allow_anonymous": true, "token": "old"}))
        .with_variables([
            ("RPC_WEIGHT", "7"),
            ("RPC_ALLOW_ANONYMOUS", "0"),
            ("RPC_TOKEN_FILE", token.path().to_str().unwrap()),
        ])
        .unwrap();
    assert_eq!((config.weight, config.retries, config.allow_anonymous), (Some(7), Some(1), false));
    assert_eq!(config.shown_token().unwrap().as_deref(), Some("new"));
}

#[test]
fn a_route_keeps_the_commas_and_options_of_its_url() {
    let routes = "A=static://a:1,b:2,B=redis+cluster://c,d?namespace=x&lease=1s C=memory://";
    let expected =
        [("A", "static://a:1,b:2"), ("B", "redis+cluster://c,d?namespace=x&lease=1s"), ("C", "memory://")];
    let expected = BTreeMap::from(expected.map(|(service, url)| (service.to_owned(), Secret::from(url))));
    assert_eq!(from_env(&[("RPC_ROUTES", routes)]).unwrap().routes, expected);
}

#[test]
fn a_bad_variable_is_refused_by_name_and_not_shown() {
    for (name, value) in [
        ("RPC_WEIGHT", "-1"),
        ("RPC_WEIGHT", SECRET),
        ("RPC_TIMEOUT", "10"),
        ("RPC_TIMEOUT", "500000000000years"),
        ("RPC_MAX_MESSAGE_SIZE", "16MB"),
        ("RPC_ALLOW_ANONYMOUS", SECRET),
        ("RPC_BALANCER", SECRET),
        ("RPC_TAGS", "zone = a"),
        ("RPC_TAGS", "zone=a,zone=b"),
        ("RPC_ROUTES", "redis://:hunter2@db?namespace=a"),
        ("RPC_TOKENS", SECRET),
        ("RPC_TOKENS", "hunter2="),
        ("RPC_TOKENS", "hunter2=="),
        ("RPC_TOKENS", "web=half,hunter2"),
        ("RPC_TOKEN", ""),
        ("RPC_TOKENS", " "),
        ("RPC_TLS_CLIENT_CA", ""),
    ] {
        let error = from_env(&[(name, value)]).expect_err(value).to_string();
        assert!(error.starts_with(&format!("bad {name}: ")) && !error.contains(SECRET), "{error}");
    }
}

#[test]
fn a_bad_field_is_refused_by_name_and_not_shown() {
    for (text, expected) in [
        (r#"{"tokn": "hunter2"}"#, "unknown setting `tokn`"),
        (r#"{"token": 271828}"#, "bad `token`"),
        (r#"{"token": null}"#, "bad `token`"),
        (r#"{"token": ""}"#, "bad `token`"),
        (r#"{"tokens": "hunter2"}"#, "bad `tokens`"),
        (r#"{"tokens": ["hunter2"]}"#, "bad `tokens`"),
        (r#"{"tokens": {"web": 271828}}"#, "bad `tokens`"),
        (r#"{"tokens": {}}"#, "bad `tokens`"),
        (r#"{"tokens": ""}"#, "bad `tokens`"),
        (r#"{"timeout": 10}"#, "bad `timeout`"),
        (r#"{"weight": 1.5}"#, "bad `weight`"),
        (r#"{"weight": 1, "weight": 2}"#, "duplicate field `weight`"),
        (r#""redis://:hunter2@db""#, "a table of RPC settings"),
    ] {
        let error = serde_json::from_str::<Config>(text).expect_err(text).to_string();
        assert!(error.contains(expected) && !error.contains(SECRET) && !error.contains("271828"), "{error}");
    }
}

#[test]
fn debug_output_holds_no_secret() {
    let url = format!("redis://:{SECRET}@db");
    let config =
        from_file(json!({"registry": url, "routes": {"A": url}, "token": SECRET, "tokens": {"web": SECRET}}));
    let shown = format!("{config:#?}");
    assert!(shown.contains("web") && !shown.contains(SECRET), "{shown}");
}

#[test]
fn token_files_may_have_a_byte_order_mark_and_any_line_end() {
    for text in ["abc==", "abc==\n", "\u{feff}abc==\r\n", "  abc==\n\n"] {
        let file = file_of(text);
        let accepted = from_file(json!({"token_file": file.path()})).accepted_tokens();
        assert_eq!(accepted.unwrap(), pairs(&[("default", "abc==")]));
    }
    let file = file_of("\u{feff}# callers\r\nweb=one==\r\n\r\n# more\r  jobs=two\r\n");
    let accepted = from_file(json!({"tokens_file": file.path(), "token": "own"})).accepted_tokens();
    assert_eq!(accepted.unwrap(), pairs(&[("jobs", "two"), ("web", "one==")]));
}

#[test]
fn a_token_file_with_no_usable_token_is_refused() {
    let huge = "a".repeat(2 << 20);
    for (setting, bytes, cause) in [
        ("token_file", &b"\n"[..], "visible ASCII"),
        ("token_file", b"hunter2\nsecond line\n", "on one line"),
        ("token_file", b"\xff\xfeh\0u\0", "UTF-8"),
        ("token_file", huge.as_bytes(), "over 1 MiB"),
        ("tokens_file", b"# nobody\n", "empty"),
        ("tokens_file", b"hunter2\n", "name=value"),
    ] {
        let file = file_of(bytes);
        let error = from_file(json!({setting: file.path()})).accepted_tokens().unwrap_err().to_string();
        assert!(error.contains(setting) && error.contains(cause) && !error.contains(SECRET), "{error}");
    }
    let error = from_env(&[("RPC_TOKEN_FILE", SECRET)]).unwrap().shown_token().unwrap_err().to_string();
    assert!(error.contains("RPC_TOKEN_FILE") && !error.contains(SECRET), "{error}");
    let both = from_env(&[("RPC_TOKEN", "a"), ("RPC_TOKEN_FILE", "b")]).unwrap().shown_token();
    assert!(both.unwrap_err().message().contains("both set"));
}
