//! The floor for calls: a socket for each caller, and messages of a known length with no framing.

use std::sync::Arc;

use anyhow::Result;
use harness::{Job, Load, Work, check, payload};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

fn length(job: &Job) -> Result<usize> {
    match job.work {
        Work::Text(length) | Work::Bytes(length) => Ok(length),
        _ => Err(job.unsupported()),
    }
}

pub async fn serve(job: &Job) -> Result<()> {
    let length = length(job)?;
    crate::accept(move |mut socket| async move {
        let mut message = vec![0; length];
        while socket.read_exact(&mut message).await.is_ok() && socket.write_all(&message).await.is_ok() {}
    })
    .await
}

pub async fn drive(job: &Job) -> Result<()> {
    let message = payload::bytes(length(job)?);
    let mut sockets = Vec::new();
    for _ in 0..job.callers {
        sockets.push(Arc::new(Mutex::new(crate::connect(&job.address).await?)));
    }
    let load = Load::new(move |caller, mut meter| {
        let (socket, message) = (sockets[caller].clone(), message.clone());
        async move {
            let mut socket = socket.lock().await;
            let mut reply = vec![0; message.len()];
            loop {
                socket.write_all(&message).await?;
                socket.read_exact(&mut reply).await?;
                check(&reply[..], &message)?;
                if !meter.lap() {
                    return Ok(meter);
                }
            }
        }
    });
    load.drive(job).await
}
