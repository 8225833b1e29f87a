use renamed::{Result, rpc_service};

pub struct Item;

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn get(&self) -> Result<Item>;
}

fn main() {}
