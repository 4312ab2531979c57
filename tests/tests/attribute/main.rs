//! The attribute is the only edit that a function needs, whatever its signature.

mod arguments;
mod error_sharing;
mod futures;
mod generics;
mod harness;
mod hygiene;
mod keys;
mod methods;
mod named_caches;
mod option_expressions;
mod other_attributes;
mod results;
mod task_locals;
mod value_options;
