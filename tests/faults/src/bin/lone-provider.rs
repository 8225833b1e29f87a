//! A provider in a process of its own, for tests that limit or count what a process holds. It prints its address.

use std::time::Duration;

use faults_tests::Worker;
use rpc_core::{Admission, Provider, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stdout).init();
    let worker = Worker::new(0);
    *worker.delay.lock() = Duration::from_millis(100);
    let server = worker.server().method_admission("upload", Admission::calls(20));
    let provider = Provider::builder().service(server).start().await?;
    println!("{}", provider.local_addr());
    provider.run_until_signal().await
}
