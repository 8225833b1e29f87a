use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn name(&self) -> Result<&str>;
}

fn main() {}
