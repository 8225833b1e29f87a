//! The codec, the export, and calls over loopback with our own peers, raw HTTP/2, grpcio and nginx.

mod binding;
mod blocking;
mod calling;
mod export;
mod forms;
mod hostile;
mod interop;
mod oracle;
mod serving;
mod slow_readers;
mod support;
