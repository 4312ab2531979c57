//! Queries on unparsed tokens. The function's body is never parsed, so an incomplete one still expands.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::ToTokens;

/// Whether `predicate(before, token, after)` holds for a token at any depth. `before` and `after` are
/// the other tokens of the same group.
pub(crate) fn any_token(
    tokens: &impl ToTokens,
    predicate: &impl Fn(&[TokenTree], &TokenTree, &[TokenTree]) -> bool,
) -> bool {
    let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
    tokens.iter().enumerate().any(|(index, token)| {
        predicate(&tokens[..index], token, &tokens[index + 1..])
            || matches!(token, TokenTree::Group(group) if any_token(&group.stream(), predicate))
    })
}

/// Whether `token` is the identifier or punctuation character `text`.
pub(crate) fn is_token(token: Option<&TokenTree>, text: &str) -> bool {
    match token {
        Some(TokenTree::Ident(ident)) => ident == text,
        Some(TokenTree::Punct(punct)) => text.chars().eq([punct.as_char()]),
        _ => false,
    }
}

pub(crate) fn contains_token(tokens: &impl ToTokens, text: &str) -> bool {
    any_token(tokens, &|_, token, _| is_token(Some(token), text))
}

/// `name` excludes the apostrophe.
pub(crate) fn contains_lifetime(tokens: &impl ToTokens, name: &str) -> bool {
    any_token(tokens, &|before, token, _| {
        is_token(before.last(), "'") && is_token(Some(token), name)
    })
}

/// Whether `body` calls its own function, `name`, rather than another item with the same name.
pub(crate) fn is_recursive(body: &TokenStream, name: &Ident, is_method: bool) -> bool {
    any_token(body, &|before, token, after| {
        if !matches!(token, TokenTree::Ident(ident) if ident == name) {
            return false;
        }
        let has_arguments = matches!(
            after.first(),
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis
        );
        let has_turbofish = is_token(after.first(), ":") && is_token(after.get(2), "<");
        let is_preceded_by = |distance, text| is_token(before.iter().rev().nth(distance), text);
        let is_same_function = if is_preceded_by(0, ".") {
            is_method && is_preceded_by(1, "self")
        } else if is_preceded_by(0, ":") && is_preceded_by(1, ":") {
            is_preceded_by(2, "Self") || is_preceded_by(2, "self")
        } else {
            !is_method && !is_preceded_by(0, "fn")
        };
        (has_arguments || has_turbofish) && is_same_function
    })
}
