use renamed::rpc_service;

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn count(&self) -> u32;
}

fn main() {}
