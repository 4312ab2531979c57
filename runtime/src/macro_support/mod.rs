//! The items that the attribute's expansion uses, exported as `__private`. None of them is stable.

mod arguments;
mod batch;
mod blocking;
mod diagnostics;
mod execution;
mod function;
mod instantiation;
mod key_parts;
mod key_verifier;
mod return_adapter;
mod return_probes;
mod specialization;
mod value_options;

pub(crate) use return_adapter::{ErrorEraser, ReturnAdapter};

/// The contents of `stampede_cached::__private`.
pub mod exports {
    pub use super::batch::{BatchLookup, OptionalEntry, RowEntry, probe_id};
    pub use super::blocking::Blocking;
    pub use super::diagnostics::*;
    pub use super::execution::{Inline, Spawned, call_once};
    pub use super::function::{CachedFunction, set_origin};
    pub use super::instantiation::{InstantiationGroups, UnknownSelf, get_instantiation_id};
    pub use super::key_parts::KeyPart;
    pub use super::key_verifier::{KeyVerifier, infer_key_type};
    pub use super::return_adapter::convert_hit;
    pub use super::specialization::{False, True, TypeProbe};
    pub use super::value_options::{
        collect_value_tags, erase_default_cache_if, erase_removal_listener, locate_previous_value,
    };
    pub use crate::api::{Cache, Origin};
    pub use crate::engine::{Execution, Lookup, Miss, PreviousValue, move_load_to_caller};
    pub use crate::policy::Policy;
    pub use crate::registry::{CacheOptions, FunctionRole};

    /// The specialisation traits, whose methods the expansion calls.
    pub mod probe_traits {
        pub use crate::macro_support::arguments::{
            BorrowProbe as _, CloneSyncProbe as _, CowProbe as _, MoveProbe as _,
        };
        pub use crate::macro_support::batch::{
            BatchArgumentProbe as _, BatchMapProbe as _, BatchOptionProbe as _, BatchRowsProbe as _,
        };
        pub use crate::macro_support::key_parts::{KeyPartProbe as _, KeyProbe as _};
        pub use crate::macro_support::return_probes::{
            DefaultSharingProbe as _, ErrorCloneProbe as _, ErrorDisplayProbe as _,
            ErrorEraseProbe as _, ErrorFromProbe as _, NestedResultProbe as _,
            OptionalValueProbe as _, ReturnTypeProbe as _, ValueProbe as _,
        };
        pub use crate::macro_support::specialization::TypeEqProbe as _;
        pub use crate::macro_support::value_options::InnerErrorProbe as _;
    }
}
