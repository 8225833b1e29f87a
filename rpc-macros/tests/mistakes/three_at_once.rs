use renamed::{Result, rpc_service};

#[rpc_service(version = "")]
pub trait Shop {
    type Item;
    async fn count(&mut self) -> Result<u32>;
}

fn main() {}
