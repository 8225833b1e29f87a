use renamed::rpc_service;

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn clear(&self);
}

fn main() {}
