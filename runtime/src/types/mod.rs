//! Keys, results and errors, in their typed and type-erased forms.
//!
//! Only the hit path is compiled for each key and value type. Everything after a miss uses the
//! erased forms.

mod error;
mod key;
mod removal;
mod to_key;
mod value;

pub use error::{Description, Error, SettingError};
pub(crate) use key::{ErasedKey, KeyHasher, count_hashed_bytes, fold_hash};
pub use key::{Key, KeyRef};
pub use removal::{RemovalCause, RemovalListener};
pub(crate) use removal::{RemovalNotice, RemovalRecord};
pub use to_key::ToKey;
pub use value::{CachedResult, ErasedSharedError, Value};
pub(crate) use value::{
    ErasedError, ErasedResult, ErasedValue, TYPE_MISMATCH_MESSAGE, downcast_result, downcast_value,
    erase_result,
};
