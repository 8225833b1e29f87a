use renamed::{Result, rpc_service};

pub struct Item;

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn put(&self, item: Item) -> Result<()>;
}

fn main() {}
