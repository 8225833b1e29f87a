use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn put(&self, #[serde(default)] at: std::net::IpAddr) -> Result<()>;
}

fn main() {}
