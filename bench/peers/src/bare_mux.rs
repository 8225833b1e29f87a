//! The floor for calls that share a connection: postcard in frames, and nothing else.
//!
//! It has no methods, deadlines, limits, metrics, retries or errors, and a handler that blocked would stop it. Each side
//! writes all that is ready at once, and the provider answers on the task that reads.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use harness::payload::{self, Order};
use harness::{Job, Work, echo};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, oneshot};

const READ_SIZE: usize = 64 * 1024;

thread_local! {
    /// The length of the last request, for the next one's buffer.
    static LENGTH: Cell<usize> = const { Cell::new(0) };
}

pub async fn serve(job: &Job) -> Result<()> {
    match job.work {
        Work::Text(_) => crate::accept(answer::<String>).await,
        Work::Order(_) => crate::accept(answer::<Order>).await,
        _ => Err(job.unsupported()),
    }
}

pub async fn drive(job: &Job) -> Result<()> {
    let (read, write) = crate::connect(&job.address).await?.into_split();
    let clients = [Arc::<Client>::default()];
    tokio::spawn(clients[0].clone().read(read));
    tokio::spawn(clients[0].clone().write(write));
    let load = match job.work {
        Work::Text(length) => echo!(clients, payload::text(length), |client, text| client.call(text).await?),
        Work::Order(lines) => {
            echo!(clients, payload::order(lines), |client, order| client.call(order).await?)
        }
        _ => return Err(job.unsupported()),
    };
    load.drive(job).await
}

async fn answer<T: Serialize + DeserializeOwned>(mut socket: TcpStream) -> Result<()> {
    let (mut input, mut output) = (BytesMut::with_capacity(READ_SIZE), Vec::new());
    while socket.read_buf(&mut input).await? > 0 {
        while let Some(request) = next_frame(&mut input) {
            // A reply is as long as its request.
            output.put_u32(request.len() as u32);
            output = postcard::to_extend(&postcard::from_bytes::<T>(&request)?, output)?;
        }
        socket.write_all(&output).await?;
        output.clear();
        input.reserve(READ_SIZE);
    }
    Ok(())
}

fn next_frame(input: &mut BytesMut) -> Option<Bytes> {
    let length = u32::from_be_bytes(*input.first_chunk()?) as usize;
    if input.len() < 4 + length {
        return None;
    }
    input.advance(4);
    Some(input.split_to(length).freeze())
}

#[derive(Default)]
struct Client {
    calls: Mutex<Calls>,
    has_unsent: Notify,
}

#[derive(Default)]
struct Calls {
    unsent: Vec<u8>,
    /// Replies come in the order of their requests.
    waiting: VecDeque<oneshot::Sender<Bytes>>,
}

impl Client {
    async fn call<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T> {
        let request = postcard::to_extend(&value, Vec::with_capacity(LENGTH.get()))?;
        LENGTH.set(request.len());
        drop(value);
        let (sender, reply) = oneshot::channel();
        let is_first = {
            let Calls { unsent, waiting } = &mut *self.calls.lock().expect("no panic");
            let is_first = unsent.is_empty();
            unsent.put_u32(request.len() as u32);
            unsent.extend_from_slice(&request);
            waiting.push_back(sender);
            is_first
        };
        drop(request);
        if is_first {
            self.has_unsent.notify_one();
        }
        Ok(postcard::from_bytes(&reply.await?)?)
    }

    async fn write(self: Arc<Self>, mut socket: OwnedWriteHalf) -> Result<()> {
        let mut batch = Vec::new();
        loop {
            self.has_unsent.notified().await;
            // The callers that are ready add their requests first.
            tokio::task::yield_now().await;
            std::mem::swap(&mut batch, &mut self.calls.lock().expect("no panic").unsent);
            socket.write_all(&batch).await?;
            batch.clear();
        }
    }

    async fn read(self: Arc<Self>, mut socket: OwnedReadHalf) -> Result<()> {
        let (mut input, mut ready) = (BytesMut::with_capacity(READ_SIZE), Vec::new());
        while socket.read_buf(&mut input).await? > 0 {
            let mut calls = self.calls.lock().expect("no panic");
            while let Some(reply) = next_frame(&mut input) {
                ready.push((calls.waiting.pop_front().context("a reply to no call")?, reply));
            }
            drop(calls);
            for (caller, reply) in ready.drain(..) {
                let _ = caller.send(reply);
            }
            if input.capacity() < READ_SIZE / 2 {
                input.reserve(READ_SIZE);
            }
        }
        Ok(())
    }
}
