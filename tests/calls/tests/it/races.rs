//! Calls whose parts meet in an unusual order.

use std::sync::Arc;
use std::time::Duration;

use rpc_core::middleware::{Next, Request, from_fn};
use rpc_core::{CallExt, CallOptions, ErrorKind, Provider, Result, Streaming, async_trait, rpc_service};
use test_support::within;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, Semaphore};

use crate::support::{SHORT, proxy};

#[rpc_service(version = "1.0")]
trait Racing {
    async fn ping(&self) -> Result<()>;
    async fn hang(&self) -> Result<()>;
    #[rpc(idempotent)]
    async fn first(&self, items: Streaming<u32>) -> Result<u32>;
}

#[derive(Default)]
struct Racer {
    got_an_item: Notify,
    was_cut_off: Notify,
}

#[async_trait]
impl Racing for Racer {
    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn hang(&self) -> Result<()> {
        std::future::pending().await
    }

    /// The attempt that has the stream answers only once the other has been cut off.
    async fn first(&self, mut items: Streaming<u32>) -> Result<u32> {
        let item = items
            .next()
            .await
            .expect("an item or an error")
            .inspect_err(|_| self.was_cut_off.notify_one())?;
        self.got_an_item.notify_one();
        self.was_cut_off.notified().await;
        Ok(item)
    }
}

#[tokio::test]
async fn an_attempt_that_starts_after_another_took_the_argument_stream_is_cancelled() {
    let (racer, first_place) = (Arc::new(Racer::default()), Arc::new(Semaphore::new(1)));
    let held = racer.clone();
    let hold_the_first = from_fn(move |request: Request, next: Next| {
        let (racer, is_first) = (held.clone(), first_place.forget_permits(1) == 1);
        async move {
            if is_first {
                racer.got_an_item.notified().await;
            }
            next.run(request).await
        }
    });
    let start = || {
        Provider::builder()
            .layer(hold_the_first.clone())
            .service(RacingServer::from_arc(racer.clone()))
            .start()
    };
    let providers = [start().await.unwrap(), start().await.unwrap()];
    let racing: RacingClient = proxy(&providers.each_ref().map(Provider::local_addr));

    let hedged = CallOptions::new().hedge_after(Duration::from_millis(20));
    assert_eq!(within("the call", racing.first(Streaming::iter([7])).with_options(hedged)).await.unwrap(), 7);
}

#[test]
fn a_deadline_holds_when_the_runtime_that_connected_stands_still() {
    let (main, idle) = (Runtime::new().unwrap(), Builder::new_current_thread().enable_all().build().unwrap());
    let provider =
        main.block_on(Provider::builder().service(RacingServer::new(Racer::default())).start()).unwrap();
    let racing = idle.block_on(async {
        let racing: RacingClient = proxy(&[provider.local_addr()]);
        racing.ping().await.map(|()| racing).unwrap()
    });
    // Two at once, because a lone call sets its timer in any case.
    let calls = [racing.clone(), racing].map(|racing| {
        main.spawn(async move { racing.hang().with_options(CallOptions::new().timeout(SHORT)).await })
    });
    for call in calls {
        assert_eq!(
            main.block_on(within("the deadline", call)).unwrap().unwrap_err().kind(),
            ErrorKind::Timeout
        );
    }
}

#[tokio::test]
async fn a_token_that_is_revoked_while_a_body_arrives_runs_nothing() {
    let provider = Provider::builder().token("a", "secret").service(RacingServer::new(Racer::default()));
    let provider = provider.start().await.unwrap();
    let body = r#"{"service":"Racing","version":"1.0","method":"ping"}"#;
    let head = format!(
        "POST /inner HTTP/1.1\r\nauthorization: Bearer secret\r\ncontent-type: application/json\r\n\
         expect: 100-continue\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    let mut socket = tokio::net::TcpStream::connect(provider.local_addr()).await.unwrap();
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut leave = [0; 12];
    within("leave to send", socket.read_exact(&mut leave)).await.unwrap();
    assert_eq!(&leave, b"HTTP/1.1 100");

    provider.handle().set_tokens([("a", "another")]).unwrap();
    socket.write_all(body.as_bytes()).await.unwrap();
    let mut response = String::new();
    within("the response", socket.read_to_string(&mut response)).await.unwrap();
    assert!(response.contains("HTTP/1.1 401") && response.contains("revoked"), "{response}");
}
