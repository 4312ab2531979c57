//! A miss under each option that adds work to it, compared with a plain miss.

use std::hint::black_box;

use stampede_cached::{Origin, stampede_cached};

use super::writes::create_operation_adapter;
use crate::adapter::Operation;
use crate::table::Table;
use crate::timing::{create_cases, create_runtime, fill_cache, run_interleaved};

static ORIGIN: Origin = Origin::new("benchmark").limit(16);

pub(super) fn measure_miss_variants() -> Table {
    macro_rules! create_variant {
        ($name:literal, |$id:ident| $($option:tt)*) => {{
            #[stampede_cached(ttl = "1h", $($option)*)]
            async fn get_number($id: u64) -> anyhow::Result<u64> {
                tokio::task::yield_now().await;
                Ok($id)
            }
            create_operation_adapter($name, |id| async move { _ = get_number(id).await })
        }};
    }
    let adapters = [
        create_variant!("plain", |id|),
        create_variant!("inline", |id| inline),
        create_variant!("computed key", |id| key = id + 1),
        create_variant!("tags", |id| tags = [id.to_string()]),
        create_variant!("value_tags", |id| value_tags = |value| [value.to_string()]),
        create_variant!("timeout", |id| timeout = "2s"),
        create_variant!("origin", |id| origin = ORIGIN),
        create_variant!("refresh_ahead", |id| refresh_ahead),
        create_variant!("time_to_idle", |id| time_to_idle = "10m"),
        create_variant!("on_removal", |id| on_removal = |_, value, _| _ = black_box(value)),
    ];
    let runtime = create_runtime(1);
    let mut last_new_key = 10_000;
    for adapter in adapters {
        fill_cache(&runtime, adapter, 0..last_new_key);
    }
    let title = "Kinds of miss that evict, capacity 10000, 1 thread";
    run_interleaved(title, &runtime, &create_cases(&adapters, 1), || {
        last_new_key += 1;
        Operation::Call(last_new_key)
    })
}
