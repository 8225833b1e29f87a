//! A handler that blocks its thread holds up no other call on its HTTP/2 connection, nor its own call's timeout.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rpc_core::{Provider, Result, async_trait, rpc_service};
use rpc_grpc::Code;
use test_support::{eventually, within};
use tokio::sync::RwLock;

use crate::support::raw::Raw;
use crate::support::{desk, exported};

#[rpc_service(version = "1.0")]
trait Mill {
    async fn grind(&self, grain: String, jam: bool) -> Result<u64>;
    #[rpc(timeout = "300ms")]
    async fn sift(&self) -> Result<()>;
}

#[derive(Clone, Default)]
struct Stones {
    jams: Arc<AtomicUsize>,
    /// A jam lasts while the test holds this.
    wedge: Arc<RwLock<()>>,
}

impl Stones {
    fn turn(&self, jam: bool) {
        // Too long to count as quick, and too short to be moved off the runtime's workers.
        let end = Instant::now() + Duration::from_micros(30);
        while Instant::now() < end {}
        self.jams.fetch_add(jam.into(), SeqCst);
        while jam && self.wedge.try_read().is_err() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    async fn serve(&self) -> Provider {
        let provider = Provider::builder().service(MillServer::new(self.clone()));
        provider.frontend(exported::<MillClient>()).bind("127.0.0.1:0").start().await.unwrap()
    }
}

#[async_trait]
impl Mill for Stones {
    async fn grind(&self, grain: String, jam: bool) -> Result<u64> {
        self.turn(jam);
        Ok(grain.len() as u64)
    }

    async fn sift(&self) -> Result<()> {
        self.turn(true);
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_go_on_while_a_handler_that_was_light_until_now_blocks() {
    for size in [10, 1 << 20] {
        let stones = Stones::default();
        let provider = stones.serve().await;
        let client = desk::client(&[provider.local_addr()]).add_protocol("grpc", exported::<MillClient>());
        let mill: MillClient = client.timeout(Duration::from_secs(120)).build().unwrap().proxy();
        let others = async || {
            for _ in 0..200 {
                assert_eq!(within("another call", mill.grind("rye".into(), false)).await.unwrap(), 3);
            }
        };
        others().await;
        let wedged = stones.wedge.write().await;
        let meanwhile = async {
            eventually("the handler to block", async || stones.jams.load(SeqCst) == 1).await;
            others().await;
            drop(wedged);
        };
        assert_eq!(tokio::join!(mill.grind("x".repeat(size), true), meanwhile).0.unwrap(), size as u64);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_traits_timeout_ends_a_call_whose_handler_was_light_until_now_and_blocks() {
    let stones = Stones::default();
    let provider = stones.serve().await;
    let raw = Raw::connect(provider.local_addr()).await;
    let sift = async || within("an answer", raw.call("mill.v1_0.Mill/Sift", &[], b"")).await;
    for _ in 0..200 {
        sift().await;
    }
    let _wedged = stones.wedge.write().await;
    sift().await.fails(Code::DeadlineExceeded, "deadline");
}
