//! Clients and providers made from a `Config`.

use std::time::Duration;

use rpc_core::{CallExt, Context, ErrorKind, Provider, Result, async_trait, rpc_service};
use serde_json::{Value, json};
use test_support::certs::Authority;
use test_support::{eventually, free_port};

use crate::config_reading::from_file;

#[rpc_service(version = "1.0")]
trait Mirror {
    /// The caller's name, and the time that it will wait.
    async fn look(&self) -> Result<(Option<String>, Duration)>;
}

struct Glass;

#[async_trait]
impl Mirror for Glass {
    async fn look(&self) -> Result<(Option<String>, Duration)> {
        let context = Context::current();
        Ok((context.caller().map(str::to_owned), context.remaining().unwrap_or_default()))
    }
}

async fn provider(settings: Value) -> Result<Provider> {
    from_file(settings).provider().await?.service(MirrorServer::new(Glass)).start().await
}

async fn mirror(settings: Value) -> Result<MirrorClient> {
    Ok(from_file(settings).client().await?.connect_timeout(Duration::from_secs(30)).build()?.proxy())
}

#[tokio::test]
async fn a_provider_publishes_what_it_is_told() {
    let (registry, bind) = ("memory://config-publishes", format!("127.0.0.1:{}", free_port()));
    let provider = provider(json!({
        "registry": registry, "bind": bind, "advertise": "localhost:81", "admin": "127.0.0.1:0",
        "weight": 7, "tags": "zone=a",
    }));
    let provider = provider.await.unwrap();
    assert_eq!((provider.local_addr().to_string(), provider.admin_addr().is_some()), (bind, true));
    let records = rpc_registry::connect(registry).await.unwrap().list(None).await.unwrap();
    assert_eq!(
        (&*records[0].address, records[0].weight, &*records[0].tags["zone"]),
        ("localhost:81", 7, "a")
    );
}

#[tokio::test]
async fn a_client_follows_its_tags_routes_and_timeout() {
    let registry = "memory://config-follows";
    let a = provider(json!({"registry": registry, "tags": "zone=a"})).await.unwrap();
    let b = provider(json!({"registry": registry, "tags": "zone=b"})).await.unwrap();
    let unlisted = provider(json!({})).await.unwrap();
    let route = format!("Mirror=static://{}", unlisted.local_addr());
    for (settings, node) in [
        (json!({"registry": registry, "timeout": "1h", "require_tags": "zone=a"}), &a),
        (json!({"registry": registry, "timeout": "1h", "prefer_tags": "zone=b"}), &b),
        (json!({"registry": registry, "timeout": "1h", "routes": route}), &unlisted),
        (json!({"timeout": "1h", "routes": route}), &unlisted),
    ] {
        let mirror = mirror(settings).await.unwrap();
        for _ in 0..10 {
            let (reply, info) = mirror.look().with_info().await;
            assert!(reply.unwrap().1 > Duration::from_secs(3000));
            assert_eq!(info.node, Some(node.local_addr().to_string()));
        }
    }
}

#[tokio::test]
async fn named_tokens_replace_the_one_that_a_provider_shows() {
    let registry = "memory://config-tokens";
    let _provider =
        provider(json!({"registry": registry, "token": "own", "tokens": "web=one"})).await.unwrap();
    let look = async |token| mirror(json!({"registry": registry, "token": token})).await?.look().await;
    assert_eq!(look("one").await.unwrap().0.as_deref(), Some("web"));
    assert_eq!(look("own").await.unwrap_err().kind(), ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn the_tls_settings_give_mutual_tls() {
    let (registry, authority) = ("memory://config-tls", Authority::generate());
    let (ours, theirs) = (authority.issue(&["mirror.test"]), authority.issue(&["web.test"]));
    let serving = json!({"registry": registry, "tls_cert": ours.cert, "tls_key": ours.key, "tls_client_ca": authority.root()});
    let _provider = provider(serving).await.unwrap();
    let mut calling =
        json!({"registry": registry, "tls_ca": authority.root(), "tls_server_name": "mirror.test"});
    let refused = mirror(calling.clone()).await.unwrap().look().await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unauthenticated);
    (calling["tls_cert"], calling["tls_key"]) = (json!(theirs.cert), json!(theirs.key));
    assert_eq!(mirror(calling).await.unwrap().look().await.unwrap().0.as_deref(), Some("web.test"));
}

#[tokio::test]
async fn a_lazy_registry_lets_a_provider_start_before_redis() {
    let mut redis = test_support::redis::Redis::start().await;
    redis.stop();
    assert_eq!(provider(json!({"registry": redis.url()})).await.unwrap_err().kind(), ErrorKind::Registry);
    let _provider = provider(json!({"registry": redis.url(), "registry_lazy": true})).await.unwrap();
    redis.restart().await;
    let registry = rpc_registry::connect(&redis.url()).await.unwrap();
    eventually("the record", async || registry.list(None).await.is_ok_and(|all| all.len() == 1)).await;
}

#[tokio::test]
async fn a_setting_that_cannot_work_is_refused_by_name() {
    for (settings, name) in [
        (json!({"bind": "7000"}), "`bind`"),
        (json!({"idle_timeout": "0s"}), "`idle_timeout`"),
        (json!({"admission_calls": 0}), "admission calls"),
        (json!({"admission_bytes": u64::MAX}), "admission bytes"),
        (json!({"max_connections": 0}), "`max_connections`"),
        (json!({"token": "two words"}), "`token`"),
        (json!({"tls_cert": "cert.pem"}), "needs `tls_key`"),
        (json!({"tls_client_ca": "ca.pem"}), "needs `tls_cert`"),
    ] {
        let error = provider(settings).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(name), "{error}");
    }
    for (settings, name) in [
        (json!({}), "RPC_REGISTRY"),
        (json!({"routes": "Mirror=static://nowhere"}), "(RPC_ROUTES), for Mirror"),
        (json!({"registry": "memory://", "timeout": "0s"}), "`timeout`"),
        (json!({"registry": "memory://", "tls_server_name": "a"}), "needs `tls_ca`"),
        (json!({"registry": "memory://", "tls_cert": "a", "tls_key": "b"}), "needs `tls_ca`"),
    ] {
        let error = mirror(settings).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(name), "{error}");
    }
}
