use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop<T> {
    async fn get(&self) -> Result<T>;
}

fn main() {}
