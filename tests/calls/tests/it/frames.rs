//! A peer that is written by hand from `docs/protocol.md`, and sends what ours never would.

use std::net::SocketAddr;

use rpc_core::ErrorKind::{BadReply, ConnectionLost, Protocol};
use rpc_core::Outcome::{Ran, Unknown};
use rpc_core::{Result, rpc_service};
use test_support::within;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Rig, fails, listen, proxy};

const CALL: u8 = 1;
const REPLY: u8 = 2;
const BIND: u8 = 3;
const PING: u8 = 5;
const PONG: u8 = 6;
const MORE: u8 = 11;
const NAMED: u8 = 0;
const COMPACT: u8 = 1;
const BINCODE: u8 = 2;

/// In each codec, a list that claims billions of texts, and a list of one text that claims billions of bytes.
const ENORMOUS: [(u8, &[u8]); 6] = [
    (NAMED, b"\xdd\xff\xff\xff\xff"),
    (NAMED, b"\x91\xdb\xff\xff\xff\xff"),
    (COMPACT, b"\xff\xff\xff\xff\xff\xff\xff\x7f"),
    (COMPACT, b"\x01\xff\xff\xff\xff\xff\xff\xff\x7f"),
    (BINCODE, b"\xfd\xff\xff\xff\xff\xff\xff\xff\x00"),
    (BINCODE, b"\x01\xfd\xff\xff\xff\xff\xff\xff\xff\x00"),
];

#[rpc_service(version = "1.0")]
trait Lists {
    async fn echo(&self, list: Vec<String>) -> Result<Vec<String>> {
        Ok(list)
    }
}

impl Lists for () {}

struct Peer(TcpStream);

impl Peer {
    async fn connect(address: SocketAddr) -> Self {
        let mut peer = Self(TcpStream::connect(address).await.unwrap());
        peer.write(
            b"GET /inner HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: rpc/1\r\n\r\n",
        )
        .await;
        assert!(peer.http_head().await.starts_with(b"HTTP/1.1 101"));
        peer
    }

    async fn accept(listener: &TcpListener) -> Self {
        let mut peer = Self(listener.accept().await.unwrap().0);
        peer.http_head().await;
        peer.write(b"HTTP/1.1 200 OK\r\nrpc-instance: 1\r\ncontent-length: 0\r\n\r\n").await;
        peer.http_head().await;
        peer.write(b"HTTP/1.1 101 Go\r\nrpc-instance: 1\r\nconnection: upgrade\r\nupgrade: rpc/1\r\n\r\n")
            .await;
        peer
    }

    async fn http_head(&mut self) -> Vec<u8> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(self.0.read_u8().await.unwrap());
        }
        head
    }

    async fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    async fn send(&mut self, kind: u8, id: u32, body: &[u8]) {
        self.write(&[&header(kind, id, body.len() as u32), body].concat()).await;
    }

    /// The id and body of the next frame of this kind.
    async fn next(&mut self, wanted: u8) -> (u32, Vec<u8>) {
        within("a frame", async {
            loop {
                let (kind, id) = (self.0.read_u8().await.unwrap(), self.0.read_u32_le().await.unwrap());
                let mut body = vec![0; self.0.read_u32_le().await.unwrap() as usize];
                self.0.read_exact(&mut body).await.unwrap();
                match kind {
                    _ if kind == wanted => return (id, body),
                    PING => self.send(PONG, 0, &[]).await,
                    _ => {}
                }
            }
        })
        .await
    }

    async fn is_served(&mut self) {
        self.send(CALL, 99, &call(&named_target(), NAMED, b"\x81\xa4list\x91\xa2hi")).await;
        assert_eq!(self.next(REPLY).await, (99, b"\0\0\0\0\x91\xa2hi".to_vec()));
    }

    async fn is_refused(&mut self, id: u32, kind: &str) {
        let expected = [&[2, 0, 0, 0][..], &text(kind), &[0, 0]].concat();
        let (answered, reply) = self.next(REPLY).await;
        assert!(answered == id && reply.starts_with(&expected), "{}", reply.escape_ascii());
    }
}

fn header(kind: u8, id: u32, length: u32) -> Vec<u8> {
    [&[kind][..], &id.to_le_bytes(), &length.to_le_bytes()].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

fn named_target() -> Vec<u8> {
    [text("Lists"), text("1.0"), text("echo"), vec![0b10, NAMED], vec![0; 16]].concat()
}

fn call(target: &[u8], codec: u8, arguments: &[u8]) -> Vec<u8> {
    [&[0xff; 2], target, &[7; 16], &[0xff; 8], &[0, codec, 0], arguments].concat()
}

/// The target that a real client binds, which has the right fingerprints.
async fn real_target() -> Vec<u8> {
    let (listener, address) = listen().await;
    let lists: ListsClient = proxy(&[address]);
    tokio::join!(lists.echo(vec![]), async { Peer::accept(&listener).await.next(BIND).await.1 }).1
}

#[tokio::test]
async fn an_enormous_length_in_a_request_is_a_decode_error() {
    let rig = Rig::of(ListsServer::new(())).await;
    let (mut peer, target) = (Peer::connect(rig.address).await, real_target().await);
    for (id, (codec, list)) in (1..).zip(ENORMOUS) {
        let name: &[u8] = if codec == NAMED { b"\x81\xa4list" } else { b"" };
        peer.send(CALL, id, &call(&target, codec, &[name, list].concat())).await;
        peer.is_refused(id, "bad_request").await;
    }
    peer.is_served().await;
}

#[tokio::test]
async fn an_enormous_length_in_a_reply_is_a_decode_error() {
    let (listener, address) = listen().await;
    let lists: ListsClient = proxy(&[address]);
    let provider = async {
        let mut peer = Peer::accept(&listener).await;
        for (codec, list) in ENORMOUS.into_iter().chain([(NAMED, &b"\x91\xa2hi"[..])]) {
            let (id, _) = peer.next(CALL).await;
            peer.send(REPLY, id, &[&[0, 0, codec, 0], list].concat()).await;
        }
        peer
    };
    let caller = async {
        for _ in ENORMOUS {
            fails(lists.echo(vec![]).await, BadReply, Ran, "cannot decode the reply");
        }
        assert_eq!(lists.echo(vec![]).await.unwrap(), ["hi"]);
    };
    tokio::join!(provider, caller);
}

#[tokio::test]
async fn a_frame_that_claims_gigabytes_is_refused_from_its_header() {
    let rig = Rig::of(ListsServer::new(())).await;
    let mut peer = Peer::connect(rig.address).await;
    peer.write(&[header(CALL, 1, u32::MAX), vec![0; 128 * 1024]].concat()).await;
    peer.is_refused(1, "too_large").await;
    peer.is_served().await;
}

#[tokio::test]
async fn a_call_that_is_cut_short_anywhere_fails_alone() {
    let rig = Rig::of(ListsServer::new(())).await;
    let mut peer = Peer::connect(rig.address).await;
    let arguments = b"\x81\xa4list\x91\xa2hi";
    let whole = call(&named_target(), NAMED, arguments);
    for length in 0..whole.len() {
        peer.send(CALL, 1, &whole[..length]).await;
        peer.is_refused(1, if length < whole.len() - arguments.len() { "protocol" } else { "bad_request" })
            .await;
    }
    peer.is_served().await;
}

#[tokio::test]
async fn positional_arguments_are_never_read_without_the_right_fingerprint() {
    let rig = Rig::of(ListsServer::new(())).await;
    let mut peer = Peer::connect(rig.address).await;
    peer.send(CALL, 1, &call(&named_target(), COMPACT, b"\x00")).await;
    assert_eq!(peer.next(REPLY).await.1[0], 5);
}

#[tokio::test]
async fn a_broken_frame_closes_only_its_own_connection() {
    let rig = Rig::of(ListsServer::new(())).await;
    let mut bystander = Peer::connect(rig.address).await;
    for kind in [0, 200, MORE, REPLY] {
        let mut peer = Peer::connect(rig.address).await;
        peer.send(kind, 1, b"junk").await;
        let read = within("the connection to close", peer.0.read(&mut [0])).await;
        assert_eq!(read.unwrap_or(0), 0);
        bystander.is_served().await;
    }
}

#[tokio::test]
async fn a_provider_that_answers_nonsense_leaves_the_outcome_unknown() {
    let answers = [
        (header(200, 1, 0), Protocol),
        ([header(REPLY, 1, 4), vec![77, 0, 0, 0]].concat(), Protocol),
        ([header(REPLY, 1, 100), vec![0; 10]].concat(), ConnectionLost),
    ];
    for (mut answer, kind) in answers {
        let (listener, address) = listen().await;
        let provider = async {
            let mut peer = Peer::accept(&listener).await;
            answer[1..5].copy_from_slice(&peer.next(CALL).await.0.to_le_bytes());
            peer.write(&answer).await;
        };
        let lists: ListsClient = proxy(&[address]);
        fails(tokio::join!(lists.echo(vec![]), provider).0, kind, Unknown, "Lists@1.0 echo");
    }
}
