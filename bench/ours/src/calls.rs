//! Calls to one provider, with default settings.

use anyhow::Result;
use harness::{Job, LOOPBACK, Work, announce, download, echo, payload, repeat};
use rpc_amqp::Broker;
use rpc_core::middleware::{Next, Request, Response, from_fn};
use rpc_core::tls::{ClientTls, ServerTls};
use rpc_core::{Client, Provider};

use crate::changed::{self, Echo as _};
use crate::service::{Echo, EchoClient, EchoServer, Handler};

pub async fn serve(job: &Job) -> Result<()> {
    let builder = Provider::builder().service(EchoServer::new(Handler));
    let builder = match (job.work, &job.tls) {
        (Work::BrokerCall, _) => builder.transport(Broker::connect(job.server()?).await?),
        (Work::Layered(_), _) => builder.bind(LOOPBACK).layer(from_fn(pass)),
        (_, Some(tls)) => builder.bind(LOOPBACK).tls(ServerTls::new(&tls.cert, &tls.key)),
        (_, None) => builder.bind(LOOPBACK),
    };
    let provider = builder.start().await?;
    announce(provider.local_addr()).await
}

async fn pass(request: Request, next: Next) -> rpc_core::Result<Response> {
    next.run(request).await
}

/// A client has one connection to a provider, so each connection takes a client.
async fn clients(job: &Job) -> Result<Vec<Client>> {
    if job.work == Work::BrokerCall {
        return Ok(vec![Client::builder().transport(Broker::connect(job.server()?).await?).build()?]);
    }
    let registry = rpc_registry::connect(&format!("static://{}", job.address)).await?;
    let client = |_| {
        let builder = Client::builder().registry(registry.clone());
        match (job.work, &job.tls) {
            (Work::Layered(_), _) => builder.layer(from_fn(pass)).build(),
            (_, Some(tls)) => builder.tls(ClientTls::new(&tls.root)).build(),
            (_, None) => builder.build(),
        }
    };
    Ok((0..job.connections).map(client).collect::<Result<_, _>>()?)
}

pub async fn drive(job: &Job) -> Result<()> {
    let clients = clients(job).await?;
    let proxies: Vec<EchoClient> = clients.iter().map(Client::proxy).collect();
    macro_rules! call {
        ($method:ident, $value:expr) => {
            echo!(proxies, $value, |proxy, value| proxy.$method(value).await?)
        };
    }
    let load = match job.work {
        Work::ChangedOrder(lines) => {
            let proxies: Vec<changed::EchoClient> = clients.iter().map(Client::proxy).collect();
            echo!(proxies, changed::order(lines), |proxy, order| proxy.order(order).await?)
        }
        Work::BrokerCall => call!(text, payload::text(payload::SMALL)),
        Work::Layered(length) => call!(text, payload::text(length)),
        Work::Stream(count) => {
            repeat!(proxies, count, |proxy| payload::check_items(proxy.items(count).await?, count).await?)
                .of_items(count)
        }
        Work::Download(length) => download!(proxies, length, |proxy| proxy.chunks(length).await?),
        _ => harness::serde_load!(job, call),
    };
    load.drive(job).await
}
