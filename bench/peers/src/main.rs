//! The other frameworks and the floors, as one contestant program.

mod bare_hyper;
mod bare_mux;
mod bare_tcp;
mod tonic_payment;
mod with_jsonrpsee;
mod with_lapin;
mod with_tarpc;
mod with_tonic;
mod with_volo;

use anyhow::{Result, bail};
use harness::Side::{Consumer, Provider};
use harness::{LOOPBACK, announce};
use tokio::net::{TcpListener, TcpStream};

fn main() -> Result<()> {
    harness::run(async |side, job| match (job.contestant.as_str(), side) {
        ("tarpc" | "tarpc-spans", Provider) => with_tarpc::serve(job).await,
        ("tarpc" | "tarpc-spans", Consumer) => with_tarpc::drive(job).await,
        ("tonic" | "tonic-wide", Provider) => with_tonic::serve(job).await,
        ("tonic" | "tonic-wide", Consumer) => with_tonic::drive(job).await,
        ("volo", Provider) => with_volo::serve(false).await,
        ("volo", Consumer) => with_volo::drive(job, false).await,
        ("volo-mux", Provider) => with_volo::serve(true).await,
        ("volo-mux", Consumer) => with_volo::drive(job, true).await,
        ("jsonrpsee", Provider) => with_jsonrpsee::serve().await,
        ("jsonrpsee", Consumer) => with_jsonrpsee::drive(job).await,
        ("lapin", Provider) => with_lapin::serve(job, false).await,
        ("lapin-tasks", Provider) => with_lapin::serve(job, true).await,
        ("lapin" | "lapin-tasks", Consumer) => with_lapin::drive(job).await,
        ("tcp", Provider) => bare_tcp::serve(job).await,
        ("tcp", Consumer) => bare_tcp::drive(job).await,
        ("postcard", Provider) => bare_mux::serve(job).await,
        ("postcard", Consumer) => bare_mux::drive(job).await,
        ("hyper", Provider) => bare_hyper::serve().await,
        ("serde_json", Provider) => bare_hyper::serve_orders().await,
        (name, side) => bail!("{name} has no {side:?}"),
    })
}

/// Listens, and gives each connection a task and `TCP_NODELAY`.
async fn accept<F>(connection: impl Fn(TcpStream) -> F + Send + 'static) -> Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind(LOOPBACK).await?;
    let address = listener.local_addr()?;
    serve_at(address, async move {
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            tokio::spawn(connection(socket));
        }
    })
    .await
}

/// Runs `server` on the runtime's workers until it fails or the runner is done with it.
async fn serve_at(
    address: impl std::fmt::Display,
    server: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<()> {
    tokio::select! {
        failed = tokio::spawn(server) => failed?,
        done = announce(address) => done,
    }
}

async fn connect(address: &str) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
