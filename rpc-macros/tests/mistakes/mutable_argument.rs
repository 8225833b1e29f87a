use renamed::{Result, rpc_service};

#[rpc_service(version = "1.0")]
pub trait Shop {
    async fn fill(&self, items: &mut Vec<u8>) -> Result<()>;
}

fn main() {}
