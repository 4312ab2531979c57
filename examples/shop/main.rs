//! A small shop on axum and sqlx. Start reading at `catalog.rs`, which contains all the caching.
//!
//! ```text
//! cargo run --release --example shop
//! curl -i http://127.0.0.1:3000/
//! ```

mod admin;
mod cache_headers;
mod catalog;
mod comparison;
mod database;
mod error;
mod product_list;
mod routes;
mod server;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use clap::Parser;

use crate::catalog::Catalog;
use crate::server::Listeners;

/// A small shop that listens on loopback.
#[derive(Parser)]
#[command(name = "shop")]
struct Config {
    /// The port; 0 picks a free one
    #[arg(long, env = "PORT", default_value_t = 3000)]
    port: u16,

    /// A second port, for the unauthenticated routes that change cache modes [default: not served]
    #[arg(long, env = "ADMIN_PORT")]
    admin_port: Option<u16>,

    /// A PostgreSQL or SQLite database to create two tables in [default: a temporary SQLite file]
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,

    /// A Redis through which shops with one database share their caches (needs `--features redis`)
    #[arg(long, env = "REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,

    /// How long a page is fresh
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    ttl: Duration,

    /// How long a request waits for the database before it fails with 503
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    max_wait: Duration,

    /// How many sales to seed; more make the front page's query slower
    #[arg(long, default_value_t = 300_000, value_parser = clap::value_parser!(i64).range(1..=100_000_000))]
    sales: i64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let config = Config::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();

    let listeners = Listeners::bind(config.port, config.admin_port).await?;
    let database = database::open_database(config.database_url.as_deref(), config.sales).await?;
    let catalog = Catalog::new(database.pool.clone(), config.ttl, config.max_wait);
    let catalog = match &config.redis_url {
        None => catalog,
        #[cfg(feature = "redis")]
        Some(url) => catalog.with_redis(url)?,
        #[cfg(not(feature = "redis"))]
        Some(_) => anyhow::bail!("REDIS_URL is set; run with `--features redis`, or unset it"),
    };

    let shutdown_signal = server::listen_for_shutdown_signal()?;
    if let Some(listener) = &listeners.admin {
        println!("admin routes on http://{}", listener.local_addr()?);
    }
    println!("listening on http://{}", listeners.public.local_addr()?);
    server::serve_until(listeners, catalog.clone(), shutdown_signal).await?;

    // `all_stats` includes a per-instance cache while its owner, here `catalog`, is alive.
    println!("\n{}", stampede_cached::all_stats());
    Ok(())
}
