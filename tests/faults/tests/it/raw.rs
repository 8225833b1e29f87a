//! A peer that writes HTTP and frames by hand, so that it can stop wherever it likes.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const JSON: &str = "content-type: application/json\r\n";
pub const UPGRADE: &str = "connection: upgrade\r\nupgrade: rpc/1\r\n";

pub struct Peer(pub TcpStream);

impl Peer {
    pub async fn sending(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Self {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket.write_all(bytes.as_ref()).await.unwrap();
        Self(socket)
    }

    pub async fn upgraded(address: SocketAddr) -> Self {
        let mut peer = Self::sending(address, request("GET /inner", UPGRADE, "")).await;
        assert_eq!(peer.status().await, 101);
        peer
    }

    /// Reads the head of a response.
    pub async fn status(&mut self) -> u16 {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(self.0.read_u8().await.expect("a response").into());
        }
        head[9..12].parse().unwrap()
    }

    /// Reads until the provider closes or resets the connection.
    pub async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self.0.read_to_end(&mut bytes).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// `line` is a method and a path. Each header ends with its line break.
pub fn request(line: &str, headers: &str, body: &str) -> String {
    let host = if headers.contains("host:") { "" } else { "host: localhost\r\n" };
    format!("{line} HTTP/1.1\r\n{host}{headers}content-length: {}\r\n\r\n{body}", body.len())
}

pub fn json_call(method: &str, args: &str) -> String {
    format!(r#"{{"service":"Work","version":"1.0","method":"{method}","args":{args}}}"#)
}

/// The status and body of the response to one request.
pub async fn http(address: SocketAddr, line: &str, headers: &str, body: &str) -> (u16, String) {
    let mut peer =
        Peer::sending(address, request(line, &format!("{headers}connection: close\r\n"), body)).await;
    (peer.status().await, peer.rest().await)
}

pub async fn get(address: SocketAddr, path: &str) -> u16 {
    http(address, &format!("GET {path}"), "", "").await.0
}

/// The header of a call frame.
pub fn call_header(id: u32, length: usize) -> Vec<u8> {
    [&[1][..], &id.to_le_bytes(), &(length as u32).to_le_bytes()].concat()
}

/// A call frame with JSON arguments and no deadline.
pub fn call_frame(id: u32, method: &str, args: &str) -> Vec<u8> {
    let mut body = vec![0xff, 0xff];
    for text in ["Work", "1.0", method] {
        body.extend((text.len() as u16).to_le_bytes().into_iter().chain(text.bytes()));
    }
    let (takes_json, prints_and_call_id, no_timeout, sends_json) = ([2, 3], [0; 32], [0xff; 8], [0, 3, 0]);
    body.extend([&takes_json[..], &prints_and_call_id, &no_timeout, &sends_json, args.as_bytes()].concat());
    [call_header(id, body.len()), body].concat()
}

/// The opening of an HTTP/2 connection.
pub fn h2_preface() -> Vec<u8> {
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &h2_frame(4, 0, 0, &[])].concat()
}

/// An HTTP/2 connection's opening and a JSON call. With no body, the request never ends.
pub fn h2_call(body: Option<&str>) -> Vec<u8> {
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "localhost"),
        (":path", "/inner"),
        ("content-type", "application/json"),
    ];
    let literal = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let data = body.map(|body| h2_frame(0, 1, 1, body.as_bytes())).unwrap_or_default();
    [h2_preface(), h2_frame(1, 4, 1, &headers.map(literal).concat()), data].concat()
}

fn h2_frame(kind: u8, flags: u8, stream: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), body].concat()
}
