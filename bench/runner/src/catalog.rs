//! Every row, in its group.

use std::time::Duration;

use anyhow::{Result, ensure};
use harness::payload::SMALL;
use harness::{Metric, Work};

use crate::row::Against::{BestPeer, Entry, Nothing};
use crate::row::Bound::{AtLeast, AtMost, Below, Open};
use crate::row::{Method, Role, Row};

/// The peers that can be the fastest at some work.
const PEERS: &[&str] = &["tarpc", "tonic", "volo", "volo-mux"];
/// The same for large bodies, where tonic may do better with wide fixed windows.
const BULK_PEERS: &[&str] = &["tarpc", "tonic", "tonic-wide", "volo"];
const TONIC: &[&str] = &["tonic", "tonic-wide"];
/// "Level" allows for the difference between two runs of the same program.
const LEVEL: f64 = 0.95;
const KIB_64: usize = 64 << 10;
const MIB: usize = 1 << 20;
const ORDER: Work = Work::Order(20);
const TEXT: Work = Work::Text(SMALL);

/// The groups that the name `targets` stands for, which run by default.
const TARGETS: [&str; 3] = ["core", "features", "broker"];

/// The groups by name.
pub fn groups() -> [(&'static str, Vec<Row>); 6] {
    [
        ("core", [calls(), paced(), bulk()].concat()),
        ("features", [bodies(), grpc(), features()].concat()),
        ("broker", broker()),
        ("untuned", untuned()),
        ("soak", soak()),
        ("compile", compile()),
    ]
}

/// The rows that `filters` name: by group, by id, or by the start of an id followed by `*`.
pub fn select(filters: &[String]) -> Result<Vec<Row>> {
    let rows = groups().into_iter().flat_map(|(group, rows)| rows.into_iter().map(move |row| (group, row)));
    let mut rows: Vec<_> = rows.collect();
    let names = |filter: &str, (group, row): &(&str, Row)| {
        filter == *group
            || (filter == "targets" && TARGETS.contains(group))
            || filter == row.id
            || filter.strip_suffix('*').is_some_and(|start| row.id.starts_with(start))
    };
    for filter in filters {
        ensure!(rows.iter().any(|row| names(filter, row)), "no row or group is named {filter:?}: see --list");
    }
    rows.retain(|row| filters.iter().any(|filter| names(filter, row)));
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

fn calls() -> Vec<Row> {
    let row = |id, title, callers, work| Row::new(id, title, callers, work).peers(PEERS);
    let pinned = |id, title, work| Row {
        pinned: true,
        ..Row::new(id, title, 128, work).peers(&["tarpc", "volo-mux"])
    };
    let json = Row::new("json-order", "An order of 300 lines as JSON, under wrk", 16, Work::Order(300))
        .reference("serde_json")
        // At most 1.3 times serde_json's time.
        .target(Metric::PerSecond, Entry("serde_json"), AtLeast(0.77));
    vec![
        row("small-128", "128 callers, 64 B", 128, TEXT)
            .peers(&["jsonrpsee"])
            .reference("postcard")
            .faster(5.0)
            .target(Metric::P99Micros, BestPeer, Below(1.0)),
        row("order-128", "128 callers, order", 128, ORDER).reference("postcard").faster(3.0),
        row("small-16", "16 callers, 64 B", 16, TEXT)
            .reference("tarpc-spans")
            .reference("postcard")
            .faster(2.0),
        row("small-1", "1 caller, 64 B", 1, TEXT).reference("tcp").target(
            Metric::P50Micros,
            BestPeer,
            Below(1.0),
        ),
        row("order-300", "64 callers, an order of 300 lines", 64, Work::Order(300))
            .reference("postcard")
            .faster(1.4),
        Row::new("payment", "128 callers, payment", 128, Work::Payment(20))
            .peers(&["tonic", "tarpc"])
            .target(Metric::PerSecond, Entry("tonic"), AtLeast(5.0)),
        pinned("small-pinned", "One core a side: 128 callers, 64 B", TEXT).faster(6.0),
        pinned("order-pinned", "One core a side: 128 callers, order", ORDER).faster(3.0),
        Row { method: Method::Wrk, pinned: true, ..json },
    ]
}

fn paced() -> Vec<Row> {
    let row = |id, title, callers, ratio| Row {
        pause: Some(Duration::from_millis(1)),
        ..Row::new(id, title, callers, TEXT).peers(PEERS).target(
            Metric::PerCpuSecond,
            BestPeer,
            AtLeast(ratio),
        )
    };
    vec![
        row("paced-1", "1 caller with a 1 ms pause, 64 B", 1, LEVEL),
        row("paced-16", "16 callers with a 1 ms pause, 64 B", 16, 1.5),
    ]
}

fn bulk() -> Vec<Row> {
    let link = |id, title, millis| Row {
        round_trip: Some(Duration::from_millis(millis)),
        ..Row::new(id, title, 1, Work::Download(16 << 10)).peers(TONIC).faster(LEVEL)
    };
    vec![
        link("link-20ms", "A stream of 16 KiB items, 20 ms round trip", 20).reference("tcp"),
        link("link-3ms", "A stream of 16 KiB items, 3 ms round trip", 3),
        // Volo's pool gives each call a connection, so there the two kinds share nothing.
        Row::new("beside", "16 callers of 64 B beside 2 of 1 MiB", 16, Work::Beside(MIB))
            .peers(&["tarpc", "tonic"])
            .reference("volo")
            .faster(3.0)
            .target(Metric::LargePerSecond, BestPeer, AtLeast(1.0)),
        Row::new("list", "16 callers, a list of 100,000 integers", 16, Work::List(100_000))
            .peers(&["tarpc"])
            .faster(1.2),
        Row::new("bytes-1m", "4 callers, 1 MiB as Bytes", 4, Work::Bytes(MIB))
            .peers(BULK_PEERS)
            .faster(LEVEL),
    ]
}

fn bodies() -> Vec<Row> {
    let copied = |id, title, callers, work| Row::new(id, title, callers, work).peers(&["tarpc"]).faster(1.5);
    vec![
        Row::new(
            "order-changed",
            "128 callers, order, builds whose types differ",
            128,
            Work::ChangedOrder(20),
        )
        .with("tarpc", Role::Peer, ORDER)
        .faster(1.3),
        Row::new("bytes-64k", "16 callers, 64 KiB as Bytes", 16, Work::Bytes(KIB_64))
            .peers(BULK_PEERS)
            .faster(LEVEL),
        copied("string-64k", "16 callers, 64 KiB as String", 16, Work::Text(KIB_64)),
        copied("string-1m", "4 callers, 1 MiB as String", 4, Work::Text(MIB)),
        copied("vec-64k", "16 callers, 64 KiB as `Vec<u8>`", 16, Work::ByteVec(KIB_64)),
        copied("vec-1m", "4 callers, 1 MiB as `Vec<u8>`", 4, Work::ByteVec(MIB)),
    ]
}

fn grpc() -> Vec<Row> {
    let row = |id, title, callers, work| Row {
        grpc: true,
        ..Row::new(id, title, callers, work).peers(TONIC).faster(0.9)
    };
    vec![
        row("grpc-small", "gRPC to tonic's client: 128 callers, 64 B", 128, TEXT),
        row("grpc-order", "gRPC to tonic's client: 128 callers, order", 128, ORDER),
        row(
            "grpc-order-300",
            "gRPC to tonic's client: 64 callers, an order of 300 lines",
            64,
            Work::Order(300),
        ),
        row("grpc-1m", "gRPC to tonic's client: 4 callers, 1 MiB as Bytes", 4, Work::Bytes(MIB)),
        row("grpc-stream", "gRPC to tonic's client: a stream of 64 B items", 1, Work::Stream(10_000)),
    ]
}

fn features() -> Vec<Row> {
    let json = Row::new("json", "JSON POST under wrk, 128 connections", 128, TEXT).reference("hyper");
    let idle = Row::new("idle", "Memory of each of 1,000 idle connections", 1, TEXT)
        .peers(&["tarpc", "tonic"])
        .target(Metric::ProviderKib, Nothing, Below(32.0))
        .target(Metric::ConsumerKib, Nothing, Below(32.0));
    vec![
        Row::new("stream", "A stream of 64 B items", 1, Work::Stream(10_000)).peers(TONIC).faster(3.0),
        Row {
            method: Method::Wrk,
            pinned: true,
            ..json.target(Metric::PerSecond, Entry("hyper"), AtLeast(0.8))
        },
        Row {
            tls: true,
            ..Row::new("tls", "TLS, 128 callers, 64 B", 128, TEXT).peers(&["tonic"]).faster(4.0)
        },
        Row::new("slow-node", "16 callers, one node in three 50 ms slower", 16, Work::SlowNode(50))
            .with("rpc-core-healthy", Role::Reference, Work::SlowNode(0))
            .target(Metric::P99Micros, Entry("rpc-core-healthy"), AtMost(3.0)),
        Row::new("register", "From registering in Redis to the first call", 1, Work::Register).target(
            Metric::FirstCallMillis,
            Nothing,
            AtMost(50.0),
        ),
        Row::new("pick", "A pick from 1,000 providers", 128, Work::Pick(1000))
            .with("rpc-core-3", Role::Reference, Work::Pick(3))
            .target(Metric::PerSecond, Entry("rpc-core-3"), AtLeast(0.9)),
        Row::new("rules", "A call under 100 routing rules", 128, Work::Rules(100))
            .with("rpc-core-0", Role::Reference, Work::Rules(0))
            .target(Metric::PerSecond, Entry("rpc-core-0"), AtLeast(0.9)),
        Row::new("change", "A change among 1,000 providers in Redis", 1, Work::Change(1000))
            .with("rpc-core-3", Role::Reference, Work::Change(3))
            .target(Metric::BytesPerChange, Nothing, AtMost(1024.0)),
        Row { method: Method::Idle, connections: 1000, ..idle },
    ]
}

fn broker() -> Vec<Row> {
    let row = |id, title, work| Row::new(id, title, 128, work).peers(&["lapin"]);
    vec![
        row("amqp-calls", "RabbitMQ calls, 128 callers", Work::BrokerCall)
            .peers(&["lapin-tasks"])
            .faster(3.5),
        row("amqp-publish", "RabbitMQ events, 128 publishers", Work::Publish).faster(LEVEL),
        row("amqp-consume", "RabbitMQ events, one subscriber", Work::Consume(5000)).faster(LEVEL),
    ]
}

fn untuned() -> Vec<Row> {
    let row = |id, title, callers, work| compared(Row::new(id, title, callers, work).peers(&["tarpc"]));
    let streams = |id, title, callers| compared(Row::new(id, title, callers, Work::Stream(10)).peers(TONIC));
    vec![
        row("fields", "128 callers, 16 structs of 32 small fields", 128, Work::Fields(16)),
        row("nested", "128 callers, an enum nested 40 deep", 128, Work::Nested(40)),
        row("map", "16 callers, a map of 1,000 entries", 16, Work::Map(1000)),
        row("blobs", "16 callers, eight 8 KiB `Vec<u8>` in a struct", 16, Work::Blobs(8 << 10)),
        row("unicode", "128 callers, 4 KiB of non-ASCII text", 128, Work::Unicode(4 << 10)),
        row("opaque", "128 callers, 20 internally tagged enums (tarpc in JSON)", 128, Work::Opaque(20)),
        row("sleep", "1,024 callers, a handler that sleeps 1 ms", 1024, Work::Sleep(1000)),
        row("burn", "128 callers, a handler that computes for 50 µs", 128, Work::Burn(50)),
        Row { connections: 1000, ..row("connections", "1,000 connections, a caller each, 64 B", 1000, TEXT) },
        compared(
            Row::new(
                "layers",
                "128 callers, 64 B, a layer on each side (tarpc with none)",
                128,
                Work::Layered(SMALL),
            )
            .with("tarpc", Role::Peer, TEXT),
        ),
        streams("short-stream", "1 caller, a stream of ten 64 B items", 1),
        streams("short-streams", "128 callers, a stream of ten 64 B items", 128),
        row("tenfold-callers", "1,280 callers, 64 B", 1280, TEXT),
        row("tenfold-text", "128 callers, 640 B", 128, Work::Text(10 * SMALL)),
        row("tenfold-order", "128 callers, an order of 200 lines", 128, Work::Order(200)),
        row("tenfold-64k", "16 callers, 640 KiB as Bytes", 16, Work::Bytes(10 * KIB_64)),
        row("tenfold-1m", "4 callers, 10 MiB as Bytes", 4, Work::Bytes(10 * MIB)),
    ]
}

fn soak() -> Vec<Row> {
    let row = Row::new("soak", "Memory under a long load of 128 callers, order", 128, ORDER)
        .target(Metric::ProviderGrowth, Nothing, AtMost(1.1))
        .target(Metric::ConsumerGrowth, Nothing, AtMost(1.1));
    vec![Row { method: Method::Soak, ..row }]
}

fn compile() -> Vec<Row> {
    let row = |id, title, methods| Row {
        method: Method::Compile(methods),
        ..Row::new(id, title, 0, TEXT)
            .peers(&["tarpc", "tonic"])
            .target(Metric::ColdBuildSeconds, BestPeer, Open)
            .target(Metric::CrateBuildSeconds, BestPeer, Open)
    };
    vec![
        row("compile-1", "Building a shared crate with one method", 1),
        row("compile-100", "Building a shared crate with 100 methods", 100),
    ]
}

fn compared(row: Row) -> Row {
    row.target(Metric::PerSecond, BestPeer, Open)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(filters: &[&str]) -> Result<Vec<&'static str>> {
        let filters: Vec<String> = filters.iter().map(ToString::to_string).collect();
        Ok(select(&filters)?.iter().map(|row| row.id).collect())
    }

    #[test]
    fn a_filter_is_a_group_an_id_or_a_pattern() {
        assert_eq!(
            ids(&["compile", "vec-*", "small-1"]).unwrap(),
            ["small-1", "vec-64k", "vec-1m", "compile-1", "compile-100"]
        );
    }

    #[test]
    fn a_filter_that_names_nothing_is_refused() {
        assert!(ids(&["small-1", "smal"]).unwrap_err().to_string().contains("\"smal\""));
    }
}
