use renamed::{Result, Streaming, rpc_service};

pub struct Item;

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn all(&self) -> Result<Streaming<Item>>;
}

fn main() {}
