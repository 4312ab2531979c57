//! The attribute of the `stampede-cached` crate. Depend on that crate instead of this one.
//!
//! The attribute contains no caching logic. It runs four stages, each of which imports only from
//! earlier ones and from `syntax`:
//!
//! 1. `parse` reads the options and the function.
//! 2. `analyze` derives a `Plan`: the parts of the key, and whether loads can be spawned.
//! 3. `validate` rejects a plan that cannot work, with an error on the user's tokens.
//! 4. `expand` emits the call into the runtime crate.

mod analyze;
mod expand;
mod parse;
mod syntax;
#[cfg(test)]
mod tests;
mod validate;

use proc_macro2::TokenStream;

use crate::syntax::rewrite::parenthesize_fragments;

// The documentation is on the re-export, where the examples can run.
#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn stampede_cached(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    expand_attribute(options.into(), item.into()).into()
}

/// After an error the function is emitted unchanged, so that editors and its callers keep working.
fn expand_attribute(options: TokenStream, mut item: TokenStream) -> TokenStream {
    try_expand(options, item.clone()).unwrap_or_else(|error| {
        item.extend(error.into_compile_error());
        item
    })
}

fn try_expand(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let options = parse::options::parse_options(parenthesize_fragments(options))?;
    let function = syn::parse2(parenthesize_fragments(item))?;
    let plan = analyze::create_plan(&options, &function);
    validate::validate_plan(&plan)?;
    Ok(expand::expand_function(&plan))
}
