use renamed::{Result, rpc_service};

#[rpc_service]
pub trait Shop {
    async fn count(&self) -> Result<u32>;
}

fn main() {}
