use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    #[rpc(oneway, cancellable)]
    async fn clear(&self) -> Result<()>;
}

fn main() {}
