//! Finds the free variables of an expression: the names that it reads and does not bind itself.
//!
//! The result is exact for plain Rust syntax. A macro's arguments are analyzed as expressions if they
//! parse as such, and otherwise every identifier in them counts as a read. So the result may include a
//! name that is not read, but it omits none that is written in the expression.

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{
    Arm, Block, Expr, ExprClosure, ExprForLoop, ExprIf, ExprLet, ExprPath, ExprWhile, Item, Lit,
    Local, Macro, Pat, PatIdent, Token,
};

use super::expressions::get_literal;
use super::tokens::is_token;

/// Whether `name` is a free variable of `expr`.
pub(crate) fn reads_variable(expr: &Expr, name: &Ident) -> bool {
    let mut finder = ReadFinder { name: name.unraw(), is_shadowed: false, is_read: false };
    finder.visit_expr(expr);
    finder.is_read
}

/// Returns the names that a format string captures: `id` and `width` for `"{id:>width$}"`.
pub(crate) fn list_format_captures(format_string: &str) -> Vec<String> {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    let mut names = Vec::new();
    for placeholder in format_string.replace("{{", "").split('{').skip(1) {
        let Some((placeholder, _)) = placeholder.split_once('}') else { continue };
        let (argument, specification) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        names.extend(argument.split(is_separator).next().map(str::to_owned));
        for count in specification.rsplit('$').skip(1) {
            let name = count.rsplit(is_separator).next().unwrap_or_default();
            // A leading zero is the padding flag.
            names.push(name.trim_start_matches('0').to_owned());
        }
    }
    names
}

struct ReadFinder {
    /// The variable to find, without `r#`.
    name: Ident,
    /// Whether a pattern inside the expression binds `name` in the current scope.
    is_shadowed: bool,
    is_read: bool,
}

impl ReadFinder {
    /// Runs `visit_scope`, and then discards the bindings that it introduced.
    fn with_scope(&mut self, visit_scope: impl FnOnce(&mut Self)) {
        let was_shadowed = self.is_shadowed;
        visit_scope(self);
        self.is_shadowed = was_shadowed;
    }

    fn record_read(&mut self, ident: &Ident) {
        self.is_read |= !self.is_shadowed && ident.unraw() == self.name;
    }

    fn visit_format_string(&mut self, literal: &Lit) {
        if let Lit::Str(text) = literal
            && list_format_captures(&text.value()).iter().any(|capture| self.name == capture)
        {
            self.is_read |= !self.is_shadowed;
        }
    }

    /// Treats every string literal as a format string, and `name = value` as a named format argument.
    fn visit_macro_arguments(&mut self, arguments: &Punctuated<Expr, Token![,]>) {
        let mut has_named_argument = false;
        for argument in arguments {
            if let Expr::Assign(assignment) = argument
                && let Expr::Path(path) = &*assignment.left
            {
                has_named_argument |= path.path.is_ident(&self.name);
                self.visit_expr(&assignment.right);
            } else {
                self.visit_expr(argument);
            }
        }
        if !has_named_argument {
            for literal in arguments.iter().filter_map(get_literal) {
                self.visit_format_string(literal);
            }
        }
    }

    /// Treats every identifier as a read, except a field, a method or a later segment of a path.
    fn visit_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            let is_preceded_by =
                |distance, text| is_token(tokens[..index].iter().rev().nth(distance), text);
            let is_member = is_preceded_by(0, ".") && !is_preceded_by(1, ".");
            let is_path_segment = is_preceded_by(0, ":") && is_preceded_by(1, ":");
            match token {
                TokenTree::Ident(ident) if !is_member && !is_path_segment => {
                    self.record_read(ident)
                }
                TokenTree::Literal(literal) => self.visit_format_string(&Lit::new(literal.clone())),
                TokenTree::Group(group) => self.visit_tokens(group.stream()),
                TokenTree::Ident(_) | TokenTree::Punct(_) => {}
            }
        }
    }
}

impl Visit<'_> for ReadFinder {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Verbatim(tokens) => self.visit_tokens(tokens.clone()),
            _ => visit::visit_expr(self, expr),
        }
    }

    fn visit_expr_path(&mut self, path: &ExprPath) {
        if let (None, Some(ident)) = (&path.qself, path.path.get_ident()) {
            self.record_read(ident);
        }
    }

    fn visit_pat_ident(&mut self, binding: &PatIdent) {
        self.is_shadowed |= binding.ident.unraw() == self.name;
        visit::visit_pat_ident(self, binding);
    }

    fn visit_block(&mut self, block: &Block) {
        self.with_scope(|finder| visit::visit_block(finder, block));
    }

    fn visit_local(&mut self, local: &Local) {
        if let Some(initializer) = &local.init {
            self.visit_local_init(initializer);
        }
        self.visit_pat(&local.pat);
    }

    /// The bindings remain in scope until the enclosing `if`, `while` or match arm ends.
    fn visit_expr_let(&mut self, condition: &ExprLet) {
        self.visit_expr(&condition.expr);
        self.visit_pat(&condition.pat);
    }

    fn visit_expr_if(&mut self, expr: &ExprIf) {
        self.with_scope(|finder| {
            finder.visit_expr(&expr.cond);
            finder.visit_block(&expr.then_branch);
        });
        if let Some((_, else_branch)) = &expr.else_branch {
            self.visit_expr(else_branch);
        }
    }

    fn visit_expr_while(&mut self, expr: &ExprWhile) {
        self.with_scope(|finder| visit::visit_expr_while(finder, expr));
    }

    fn visit_expr_for_loop(&mut self, expr: &ExprForLoop) {
        self.visit_expr(&expr.expr);
        self.with_scope(|finder| {
            finder.visit_pat(&expr.pat);
            finder.visit_block(&expr.body);
        });
    }

    fn visit_arm(&mut self, arm: &Arm) {
        self.with_scope(|finder| visit::visit_arm(finder, arm));
    }

    fn visit_expr_closure(&mut self, closure: &ExprClosure) {
        self.with_scope(|finder| visit::visit_expr_closure(finder, closure));
    }

    /// Of the items, only a `macro_rules!` definition can refer to a local variable.
    fn visit_item(&mut self, item: &Item) {
        if let Item::Macro(definition) = item {
            self.visit_tokens(definition.mac.tokens.clone());
        }
    }

    fn visit_macro(&mut self, invocation: &Macro) {
        let is_matches =
            invocation.path.segments.last().is_some_and(|last| last.ident == "matches");
        if is_matches
            && let Ok((value, pattern, guard)) = parse_matches.parse2(invocation.tokens.clone())
        {
            self.visit_expr(&value);
            self.with_scope(|finder| {
                finder.visit_pat(&pattern);
                if let Some(guard) = &guard {
                    finder.visit_expr(guard);
                }
            });
        } else if let Ok(arguments) = invocation.parse_body_with(Punctuated::parse_terminated) {
            self.with_scope(|finder| finder.visit_macro_arguments(&arguments));
        } else {
            self.visit_tokens(invocation.tokens.clone());
        }
    }
}

/// Parses the arguments of `matches!(value, pattern if guard)`.
fn parse_matches(input: ParseStream<'_>) -> syn::Result<(Expr, Pat, Option<Expr>)> {
    let value = input.parse()?;
    input.parse::<Token![,]>()?;
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse()).transpose()?;
    input.parse::<Option<Token![,]>>()?;
    Ok((value, pattern, guard))
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    use super::reads_variable;

    fn reads_id(source: &str) -> bool {
        reads_variable(&syn::parse_str(source).unwrap(), &parse_quote!(id))
    }

    #[test]
    fn reads_variable_finds_free_occurrences() {
        for source in [
            "r#id",
            "0..id",
            "if id == 1 || id == 2 { A } else { B }",
            "Limits { id }",
            "Limits { max: id }",
            "list.iter().map(|row| row + id)",
            "(|id| id)(id)",
            "{ let id = id + 1; 0 }",
            "{ let Some(id) = a else { return id }; 0 }",
            "({ let id = 1; }, id)",
            "if let Some(id) = a { 0 } else { id }",
            "match a { Some(id) => 0, None => id }",
            "match a { Some(b) if b == id => 0, _ => 1 }",
            "{ while let Some(id) = a {} id }",
            "for id in 0..id {}",
            "{ macro_rules! read { () => { id } } read!() }",
            r#"format!("{id}")"#,
            r#"format!("{{{id:?}}}")"#,
            r#"format!("{:>0id$}", 1)"#,
            r#"format!("{a:b$.id$}")"#,
            r#"format!("\x7bid}")"#,
            r#"format!("{id}", id = id)"#,
            r#"vec![format!("{id}"); 2]"#,
            "matches!(a, Some(b) if b == id)",
            "json!({ \"range\": 0..id })",
        ] {
            assert!(reads_id(source), "{source}");
        }
    }

    #[test]
    fn reads_variable_ignores_bound_names_and_other_namespaces() {
        for source in [
            "user.id + user.id() + id::MAX + module::id + id!()",
            "Limits { id: 1 }",
            "list.iter().map(|(id, _)| id)",
            "{ let id = 1; id }",
            "if let Some(id) = a && id > 0 { id } else { 0 }",
            "match a { Some(id) if id > 0 => id, _ => 0 }",
            "for id in 0..9 { f(id) }",
            "{ fn double(id: u8) -> u8 { id * 2 } double(1) }",
            r#"f("{id}")"#,
            r#"format!("{{id}} id {identifier} {}", user.id)"#,
            r#"format!("{id}", id = 1)"#,
            r#"|id| format!("{id}")"#,
            "matches!(a, Some(id) if id > 0)",
            "json!({ \"a\": user.id })",
        ] {
            assert!(!reads_id(source), "{source}");
        }
    }
}
