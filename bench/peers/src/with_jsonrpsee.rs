//! jsonrpsee over one WebSocket.

use std::sync::Arc;

use anyhow::Result;
use harness::payload::{self, Order};
use harness::{Job, LOOPBACK, MAX_MESSAGE, Work, announce, echo};
use jsonrpsee::core::RpcResult;
use jsonrpsee::proc_macros::rpc;
use jsonrpsee::server::{Server, ServerConfig};
use jsonrpsee::ws_client::WsClientBuilder;

const LIMIT: u32 = MAX_MESSAGE as u32;

#[rpc(server, client)]
trait Echo {
    #[method(name = "text")]
    async fn text(&self, value: String) -> RpcResult<String>;

    #[method(name = "order")]
    async fn order(&self, value: Order) -> RpcResult<Order>;
}

struct Handler;

#[jsonrpsee::core::async_trait]
impl EchoServer for Handler {
    async fn text(&self, value: String) -> RpcResult<String> {
        Ok(value)
    }

    async fn order(&self, value: Order) -> RpcResult<Order> {
        Ok(value)
    }
}

pub async fn serve() -> Result<()> {
    let config = ServerConfig::builder()
        .ws_only()
        .set_tcp_no_delay(true)
        .max_request_body_size(LIMIT)
        .max_response_body_size(LIMIT);
    let server = Server::builder().set_config(config.build()).build(LOOPBACK).await?;
    let address = server.local_addr()?;
    let _running = server.start(Handler.into_rpc());
    announce(address).await
}

pub async fn drive(job: &Job) -> Result<()> {
    let client = WsClientBuilder::new()
        .set_tcp_no_delay(true)
        .max_concurrent_requests(4096)
        .max_request_size(LIMIT)
        .max_response_size(LIMIT)
        .build(format!("ws://{}", job.address));
    let clients = [Arc::new(client.await?)];
    let load = match job.work {
        // JSON has no bytes, and text is its cheapest stand-in.
        Work::Text(length) | Work::Bytes(length) => {
            echo!(clients, payload::text(length), |client, value| client.text(value).await?)
        }
        Work::Order(lines) => {
            echo!(clients, payload::order(lines), |client, value| client.order(value).await?)
        }
        _ => return Err(job.unsupported()),
    };
    load.drive(job).await
}
