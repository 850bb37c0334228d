//! The programs behind `make demo`, `make soak` and `make bench`.

mod arrays;
mod audit;
mod bare;
mod bench;
mod builds;
mod burst;
mod demo;
mod flyte;
mod load;
mod quotas;
mod records;
mod scale;
mod soak;
mod soak_on_nodes;
mod speed;
mod takeover;
mod tenants;
mod usage;

use anyhow::{Result, bail};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo::run().await,
        ["soak"] => soak::run(fastrand::u64(..)).await,
        ["soak", "nodes"] => soak_on_nodes::run(fastrand::u64(..)).await,
        ["soak", "nodes", seed] => soak_on_nodes::run(seed.parse()?).await,
        ["soak", seed] => soak::run(seed.parse()?).await,
        ["bench"] => bench::run(None).await,
        ["bench", "flyte"] => flyte::run().await,
        ["bench", part] => bench::run(Some(part)).await,
        _ => bail!("usage: testbed demo | soak [nodes] [SEED] | bench [PART]"),
    }
}
