//! A provider process that writes down every run of its handlers.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use rpc_core::{Context, Result, ResultExt, async_trait, rpc_service};
use rpc_registry::Config;

/// Both methods give back the call's number.
#[rpc_service(version = "1.0")]
pub trait Counted {
    async fn unmarked(&self, number: u64) -> Result<u64>;

    #[rpc(idempotent)]
    async fn idempotent(&self, number: u64) -> Result<u64>;
}

/// One start of a handler.
#[derive(Clone, Copy, Debug)]
pub struct Ran {
    pub number: u64,
    pub call_id: u128,
    pub node: usize,
}

/// A call's number and id. The size divides a page, so that a kill cannot fall between two halves of a write.
type Entry = [[u8; 16]; 2];

struct Journal(File);

impl Journal {
    /// The entry goes to the kernel before anything else happens, so it outlives a SIGKILL.
    async fn run(&self, number: u64) -> Result<u64> {
        let call_id = Context::current().call_id().ok_or("the call has no id").internal()?;
        let call_id = u128::from_str_radix(&call_id.to_string(), 16).internal()?;
        let entry: Entry = [u128::from(number).to_le_bytes(), call_id.to_le_bytes()];
        (&self.0).write_all(entry.as_flattened()).internal()?;
        // Most handlers take a while, so that every fault finds calls in flight.
        if let millis @ 1.. = number / 4 % 5 * 10 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
        Ok(number)
    }
}

#[async_trait]
impl Counted for Journal {
    async fn unmarked(&self, number: u64) -> Result<u64> {
        self.run(number).await
    }

    async fn idempotent(&self, number: u64) -> Result<u64> {
        self.run(number).await
    }
}

/// Prints a line once it serves and catches signals.
pub async fn serve(journal: &Path) -> anyhow::Result<()> {
    let journal = Journal(OpenOptions::new().create(true).append(true).open(journal)?);
    let provider = Config::from_env()?.provider().await?.service(CountedServer::new(journal)).start().await?;
    let running = provider.run_until_signal();
    println!("ready");
    Ok(running.await?)
}

pub fn read_journal(journal: &Path, node: usize) -> anyhow::Result<Vec<Ran>> {
    let bytes = std::fs::read(journal)?;
    ensure!(
        bytes.len().is_multiple_of(size_of::<Entry>()),
        "the journal of node {node} ends in half an entry"
    );
    let (entries, _) = bytes.as_chunks::<16>().0.as_chunks::<2>();
    let ran = |&[number, call_id]: &Entry| {
        Ok(Ran {
            number: u128::from_le_bytes(number).try_into()?,
            call_id: u128::from_le_bytes(call_id),
            node,
        })
    };
    entries.iter().map(ran).collect()
}
