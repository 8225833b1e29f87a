use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    #[rpc(oneway)]
    async fn count(&self) -> Result<u32>;
}

fn main() {}
