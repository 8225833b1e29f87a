use renamed::{Result, Streaming, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn zip(&self, left: Streaming<u8>, right: Streaming<u8>) -> Result<()>;
}

fn main() {}
