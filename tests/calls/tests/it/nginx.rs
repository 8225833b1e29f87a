//! Calls through a real nginx, with the configuration that `docs/http.md` gives.

use std::net::SocketAddr;
use std::process::Command;

use rpc_core::ErrorKind::{ConnectionLost, TooLarge, Unsupported};
use rpc_core::Outcome::{NotRun, Unknown};
use rpc_core::{CallExt, Codec, Provider};
use serde_json::json;
use test_support::{Process, eventually, free_port};

use crate::support::feed::{Feed, FeedClient, Then, drain, feeder, numbers};
use crate::support::work::{Work, WorkClient, Worker};
use crate::support::{Way, curl, fails, proxy};

pub struct Nginx {
    pub address: SocketAddr,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Nginx {
    /// With `Way::Posted` it has nginx's defaults, which let no upgrade through.
    pub async fn start(providers: &[SocketAddr], way: Way) -> Self {
        let location = match way {
            Way::Posted => "location /inner { proxy_pass http://providers; }",
            Way::Upgraded => {
                let page = include_str!("../../../../docs/http.md");
                page.split_once("```nginx\n").unwrap().1.split_once("```").unwrap().0
            }
        };
        let (folder, address) =
            (tempfile::tempdir().unwrap(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let servers = providers.iter().map(|provider| format!("server {provider};"));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ access_log off; {} upstream providers {{ {} }} server {{ listen {address}; {location} }} }}",
            temporary.concat(),
            String::from_iter(servers),
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        let process =
            Process::spawn(command.args(["-e", "error.log", "-c", "nginx.conf", "-p"]).arg(folder.path()));
        eventually("nginx to listen", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
        Self { address, _process: process, _folder: folder }
    }
}

async fn start(way: Way) -> (Worker, Provider, Nginx) {
    let worker = Worker::default();
    let provider = Provider::builder().service(worker.server()).service(feeder().1).start().await.unwrap();
    let nginx = Nginx::start(&[provider.local_addr()], way).await;
    (worker, provider, nginx)
}

#[tokio::test]
async fn with_upgrades_everything_passes() {
    let (_, _provider, nginx) = start(Way::Upgraded).await;
    let (work, feed): (WorkClient, FeedClient) = (proxy(&[nginx.address]), proxy(&[nginx.address]));
    assert_eq!(work.resize(vec![0; 2 << 20].into(), 3 << 20).await.unwrap().len(), 3 << 20);
    assert_eq!(drain(feed.double(numbers(2, Then::End)).await.unwrap()).await.0, [2, 4]);
    let lines = curl::call(nginx.address, "Feed.count", json!([2, "End"])).await.lines();
    assert_eq!(lines, [json!({"result": 1}), json!({"result": 2})]);
    assert_eq!(curl::call(nginx.address, "Work.echo", json!(["x".repeat(2 << 20)])).await.status, 200);
    assert_eq!(curl::get(nginx.address, "/inner/services").await.status, 200);
}

#[tokio::test]
async fn without_upgrades_calls_fall_back_to_posts() {
    let (worker, _provider, nginx) = start(Way::Posted).await;
    let work: WorkClient = proxy(&[nginx.address]);
    let texts = Vec::from_iter((0..20).map(|number| number.to_string()));
    let answers = futures_util::future::join_all(texts.iter().map(|text| work.echo(text).with_info())).await;
    for (text, (answer, info)) in texts.iter().zip(answers) {
        assert_eq!((&answer.unwrap(), info.request_codec), (text, Some(Codec::Compact)));
    }
    assert_eq!(curl::call(nginx.address, "Work.echo", json!(["x"])).await.json(), json!({"result": "x"}));

    fails(proxy::<FeedClient>(&[nginx.address]).count(1, Then::End).await, Unsupported, NotRun, "upgrade");
    fails(work.resize(vec![0; 2 << 20].into(), 0).await, TooLarge, NotRun, "a proxy answered 413");
    assert_eq!(worker.runs(), 21);
}

#[tokio::test]
async fn a_provider_that_dies_behind_it_leaves_the_outcome_unknown() {
    for way in crate::support::WAYS {
        let worker = Worker::default();
        let provider = Provider::builder().service(worker.server()).start().await.unwrap();
        let relay = test_support::Relay::start(provider.local_addr()).await;
        let nginx = Nginx::start(&[relay.address()], way).await;
        let die = async {
            worker.has_started(1).await;
            relay.cut();
        };
        let work: WorkClient = proxy(&[nginx.address]);
        fails(tokio::join!(work.hold(), die).0, ConnectionLost, Unknown, "");
        assert_eq!(worker.runs(), 1);
    }
}
