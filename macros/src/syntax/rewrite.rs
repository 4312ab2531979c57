//! The two rewrites of the user's tokens: parenthesizing macro fragments, and renaming `self`.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::Expr;

use super::tokens::{any_token, contains_token, is_token};

/// Parenthesizes each `macro_rules!` fragment that contains an operator. The compiler ignores the
/// invisible group around a fragment that a procedural macro has handled, so `$a * 2` with `$a` as
/// `1 + 1` would be 3.
pub(crate) fn parenthesize_fragments(tokens: TokenStream) -> TokenStream {
    let rewrite_token = |token| match &token {
        TokenTree::Group(group) if any_token(&token, &|_, token, _| is_fragment(token)) => {
            let content = parenthesize_fragments(group.stream());
            if is_fragment(&token) && has_operator(&content) {
                let span = Span::mixed_site().located_at(group.span());
                create_group(Delimiter::Parenthesis, span, content)
            } else {
                create_group(group.delimiter(), group.span(), content)
            }
        }
        _ => token,
    };
    tokens.into_iter().map(rewrite_token).collect()
}

fn is_fragment(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::None)
}

/// A negative number is excluded, since it may be passed to another macro as a `literal`.
fn has_operator(fragment: &TokenStream) -> bool {
    match syn::parse2(fragment.clone()) {
        Ok(Expr::Unary(unary)) => !matches!(*unary.expr, Expr::Lit(_)),
        Ok(
            Expr::Binary(_)
            | Expr::Cast(_)
            | Expr::Closure(_)
            | Expr::Range(_)
            | Expr::Reference(_),
        ) => true,
        _ => false,
    }
}

/// Whether `code` uses `self` where [`rename_self`] would be wrong: in a format string, or as the
/// receiver of a nested function.
pub(crate) fn prevents_self_rename(code: &TokenStream) -> bool {
    any_token(code, &|_, token, after| match token {
        TokenTree::Literal(literal) => literal.to_string().contains("{self"),
        _ if is_token(Some(token), "fn") => {
            let parameters = after.iter().find(|token| matches!(token, TokenTree::Group(_)));
            parameters.is_some_and(|parameters| contains_token(parameters, "self"))
        }
        _ => false,
    })
}

/// Renames the value `self`, which a spawned body cannot rebind. The module `self`, and the field name
/// in `span!(.., self = ..)`, are unchanged.
pub(crate) fn rename_self(code: TokenStream, new_name: &Ident) -> TokenStream {
    let tokens: Vec<_> = code.into_iter().collect();
    let mut renamed = TokenStream::new();
    let mut is_in_import = false;
    for (index, token) in tokens.iter().enumerate() {
        let is_at = |offset: usize, text| is_token(tokens.get(index + offset), text);
        is_in_import = is_at(0, "use") && !is_at(1, "<") || is_in_import && !is_at(0, ";");
        let starts_path = is_at(1, ":") && is_at(2, ":");
        let is_field_name =
            is_token(tokens[..index].last(), ",") && is_at(1, "=") && !is_at(2, "=");
        renamed.extend([match token {
            _ if is_in_import || !contains_token(token, "self") => token.clone(),
            TokenTree::Group(group) => {
                create_group(group.delimiter(), group.span(), rename_self(group.stream(), new_name))
            }
            _ if starts_path || is_field_name => token.clone(),
            _ => Ident::new(&new_name.to_string(), new_name.span().located_at(token.span())).into(),
        }]);
    }
    renamed
}

fn create_group(delimiter: Delimiter, span: Span, content: TokenStream) -> TokenTree {
    let mut group = Group::new(delimiter, content);
    group.set_span(span);
    group.into()
}
