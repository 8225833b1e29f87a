//! Legal requests that would take more memory than there is. Most are rows of the `overload` program, under its cap.

use std::process::Command;

use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rpc_core::Bytes;
use tokio::net::TcpStream;

use crate::raw::json_call;
use crate::support::*;

fn assert_meets_its_targets(row: &str) {
    // The program bounds each of its own waits.
    let output = Command::new(env!("CARGO_BIN_EXE_overload")).args(["--untimed", row]).output().unwrap();
    let (out, err) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.contains(" met\n"), "{out}{err}");
}

#[test]
fn json_that_is_too_large_once_decoded_is_refused() {
    assert_meets_its_targets("json-rows");
}

#[test]
fn an_argument_a_reply_or_an_item_that_is_too_large_once_decoded_is_refused_and_not_retried() {
    assert_meets_its_targets("missing-rows");
}

#[test]
fn small_requests_for_large_replies_stay_near_the_limit() {
    assert_meets_its_targets("large-replies");
}

#[test]
fn a_first_burst_of_handlers_that_wait_and_then_make_large_replies_stays_near_the_limit() {
    assert_meets_its_targets("late-replies");
}

#[test]
fn reply_streams_that_nobody_reads_share_a_budget() {
    assert_meets_its_targets("unread-streams");
}

#[test]
fn what_bursts_of_connections_took_is_given_back() {
    assert_meets_its_targets("json-bursts");
}

#[tokio::test]
async fn an_http2_reply_that_is_left_unread_on_a_busy_connection_is_dropped() {
    simulate_time();
    let node = Node::start(0, Provider::builder().idle_timeout(ms(1000))).await;
    let socket = TcpStream::connect(node.address()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let (mut sender, connection) =
        builder.initial_stream_window_size(1024).handshake(TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    let mut post = async |method, args| {
        let request = Request::post(format!("http://{}/inner", node.address()))
            .header("content-type", "application/json");
        let body = Full::new(Bytes::from(json_call(method, args)));
        sender.send_request(request.body(body).unwrap()).await.unwrap().into_body()
    };
    let unread = post("download", "[200000]").await;
    for _ in 0..50 {
        post("write", "[]").await.collect().await.unwrap();
        sleep(ms(100)).await;
    }
    assert!(unread.collect().await.is_err(), "the reply was kept for five idle timeouts");
}
