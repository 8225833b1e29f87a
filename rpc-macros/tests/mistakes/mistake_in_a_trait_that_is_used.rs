use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    #[rpc(timeout = "soon")]
    async fn count(&self) -> Result<u32>;
}

struct Shelf;

#[renamed::async_trait]
impl Shop for Shelf {
    async fn count(&self) -> Result<u32> {
        Ok(1)
    }
}

fn main() {
    let proxy: ShopClient = renamed::testing::proxy(ShopServer::new(Shelf));
    let _call = proxy.count();
}
