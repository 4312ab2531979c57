//! Queries and rewrites of the user's syntax. Nothing here knows the attribute's options.

pub(crate) mod expressions;
pub(crate) mod patterns;
pub(crate) mod rewrite;
pub(crate) mod tokens;
pub(crate) mod types;
pub(crate) mod variables;
