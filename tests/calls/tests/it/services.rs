//! Finding a handler by service, version and method.

use std::time::Duration;

use rpc_core::ErrorKind::{Config, NoProvider, UnknownMethod, UnknownService, UnknownVersion};
use rpc_core::Outcome::NotRun;
use rpc_core::{Client, Provider, Result, async_trait, rpc_service};

use crate::support::feed::{Feed, FeedClient};
use crate::support::work::{Work, WorkClient, Worker};
use crate::support::{LONG, Rig, WAYS, client, fails};

/// The shared crate, built with or without a feature.
macro_rules! build {
    ($module:ident, $feature:meta) => {
        mod $module {
            #[rpc_core::rpc_service(version = "1.0")]
            pub trait Featured {
                #[cfg($feature)]
                async fn extra(&self) -> rpc_core::Result<u8> {
                    Ok(1)
                }
                async fn shared(&self) -> rpc_core::Result<u8> {
                    Ok(2)
                }
            }
            impl Featured for () {}
        }
    };
}
build!(with, test);
build!(without, not(test));

#[rpc_service(version = "1.0")]
trait Greeter {
    async fn greet(&self, name: String) -> Result<String>;
}

struct Greeting(&'static str);

#[async_trait]
impl Greeter for Greeting {
    async fn greet(&self, name: String) -> Result<String> {
        Ok(format!("{}, {name}", self.0))
    }
}

#[tokio::test]
async fn one_provider_hosts_several_traits_and_versions() {
    let registry = rpc_registry::connect("memory://").await.unwrap();
    let builder = Provider::builder().registry(registry.clone()).service(Worker::default().server());
    let builder = builder.service(GreeterServer::new(Greeting("Hello")));
    let _provider = builder.service(GreeterServer::new(Greeting("Hi")).version("2.0")).start().await.unwrap();

    let client = Client::builder().registry(registry).connect_timeout(LONG);
    let client = client.provider_wait(Duration::from_millis(200)).build().unwrap();
    let [one, two, three] =
        ["1.0", "2.0", "3.0"].map(|version| client.proxy_version::<GreeterClient>(version));
    let work: WorkClient = client.proxy();
    drop(client);
    assert_eq!(one.greet("Ada".into()).await.unwrap(), "Hello, Ada");
    assert_eq!(two.greet("Ada".into()).await.unwrap(), "Hi, Ada");
    assert_eq!(work.echo("x").await.unwrap(), "x");
    fails(three.greet("Ada".into()).await, NoProvider, NotRun, "1.0, 2.0");
}

#[tokio::test]
async fn an_unknown_service_or_version_is_told_what_there_is() {
    for way in WAYS {
        let rig = Rig::start(way, Provider::builder().service(Worker::default().server())).await;
        let client = client(&[rig.address]).build().unwrap();
        fails(client.proxy::<FeedClient>().ping().await, UnknownService, NotRun, "it has Work");
        fails(client.proxy_version::<WorkClient>("9").echo("").await, UnknownVersion, NotRun, "it has 1.0");
        assert_eq!(client.proxy::<WorkClient>().echo("x").await.unwrap(), "x");
    }
}

#[tokio::test]
async fn builds_with_and_without_a_method_share_the_others() {
    use with::Featured as _;
    use without::Featured as _;
    for way in WAYS {
        let lean = Rig::start(way, Provider::builder().service(without::FeaturedServer::new(()))).await;
        let proxy: with::FeaturedClient = lean.proxy();
        fails(proxy.extra().await, UnknownMethod, NotRun, r#"no method "extra"; it has shared"#);
        assert_eq!(proxy.shared().await.unwrap(), 2);

        let full = Rig::start(way, Provider::builder().service(with::FeaturedServer::new(()))).await;
        assert_eq!(full.proxy::<without::FeaturedClient>().shared().await.unwrap(), 2);
    }
}

#[tokio::test]
async fn a_provider_with_clashing_or_bad_versions_does_not_start() {
    let server = || Worker::default().server();
    fails(
        Provider::builder().service(server()).service(server()).start().await,
        Config,
        NotRun,
        "served twice",
    );
    fails(Provider::builder().service(server().version("1 0")).start().await, Config, NotRun, "version");
}
